# shellcheck shell=bash source-path=SCRIPTDIR
# Recipe: stock.qcow2, which stands for a Debian cloud image.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/image.sh"
source "${BASH_SOURCE[0]%/*}/foreign.sh"
debian=$1 arch=$2

run_programs_of "$arch"
make_root "$debian"
echo "deb [trusted=yes] http://$bridge_address:8090/debian ./" >root/etc/apt/sources.list
make_disk "$debian" out/stock.qcow2 "$arch"
