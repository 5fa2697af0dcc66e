# shellcheck shell=bash
# Installs containerd, kubelet and kubeadm, as far as the image lacks them.
: "${dir?}" "${root?}" "${version?}" "${repository?}" "${containerd_url?}"

IFS=. read -r _ minor patch <<<"$version"
if [[ -n $patch ]]; then versions=$version-'*'; else versions=$version.'*'; fi
repository=${repository%/}
apt_said=''

# os_release KEY
os_release() { sed -n "s/^$1=//p" "$root/etc/os-release" | tr -d '"'; }

# Kubernetes 1.38 refuses containerd 1, which is what Debian has.
needs_containerd_2() { ((minor >= 38)); }

lacks_containerd() { ! has containerd || { needs_containerd_2 && [[ $(containerd --version) =~ \ v?1\. ]]; }; }

lacks_kubernetes() { ! has kubelet || [[ $(kubeadm version -o short 2>/dev/null). != "v$version"[.+-]* ]]; }

# add_apt_source NAME KEY_URL SOURCE
add_apt_source() {
  install -d -m 755 "$root/etc/apt/keyrings" "$root/etc/apt/sources.list.d"
  download "$2" "$root/etc/apt/keyrings/$1.asc"
  echo "deb [signed-by=/etc/apt/keyrings/$1.asc] $3" >"$root/etc/apt/sources.list.d/$1.list"
}

# All minor versions have one key, but only the maintained ones get its new date of expiry.
take_newest_key() {
  local newer
  [[ $repository == *"v1.$minor"* ]] || return 0
  for ((newer = minor + 1; newer < minor + 30; newer++)); do
    download "${repository/"v1.$minor"/v1.$newer}/Release.key" "$dir/key" 2>/dev/null || break
    echo "taking the signing key of version 1.$newer"
    install -m 644 "$dir/key" "$root/etc/apt/keyrings/kubernetes.asc"
  done
}

# Debian 13 no longer accepts the form in which the older minor versions are signed. This lasts for our own runs of apt.
accept_old_signatures() {
  export APT_SEQUOIA_CRYPTO_POLICY=$dir/sequoia.config
  sed 's/^signature\.v3 *=.*/signature.v3 = 2100-01-01/' "$root/usr/share/apt/default-sequoia.config" \
    >"$APT_SEQUOIA_CRYPTO_POLICY"
  chmod 644 "$APT_SEQUOIA_CRYPTO_POLICY"
}

update_kubernetes_lists() {
  local cure tried=''
  until apt_update; do
    case $apt_said in
      *'Signature Packet v3'*) cure=accept_old_signatures ;;
      *EXPKEYSIG* | *'Expired on'*) cure=take_newest_key ;;
      *) return 100 ;;
    esac
    [[ $tried != *$cure* ]] || return 100
    tried+=$cure
    "$cure"
  done
}

install_with_apt() {
  local wanted=() docker
  if lacks_containerd && needs_containerd_2; then
    docker=$containerd_url/$(os_release ID)
    # apt refuses one source under two keys.
    grep -rqsF "$docker" "$root/etc/apt/sources.list.d" ||
      add_apt_source containerd "$docker/gpg" "$docker $(os_release VERSION_CODENAME) stable"
    wanted+=(containerd.io conntrack)
  elif lacks_containerd; then
    wanted+=(containerd conntrack)
  fi
  if lacks_kubernetes; then
    add_apt_source kubernetes "$repository/Release.key" "$repository/ /"
    wanted+=("kubelet=$versions" "kubeadm=$versions")
  fi
  echo "installing ${wanted[*]}"
  update_kubernetes_lists
  apt_get install --no-install-recommends --allow-downgrades --allow-change-held-packages "${wanted[@]}"
  apt-mark hold kubelet kubeadm || true
}

# add_dnf_source NAME URL KEY_URL
add_dnf_source() {
  mkdir -p "$root/etc/yum.repos.d"
  printf '[%s]\nname=%s\nbaseurl=%s\ngpgcheck=1\ngpgkey=%s\n' "$1" "$1" "$2" "$3" >"$root/etc/yum.repos.d/$1.repo"
}

install_with_dnf() {
  local wanted=() rpms=${repository/%\/deb//rpm} docker=$containerd_url/centos release
  if lacks_containerd; then
    [[ $(os_release ID) != fedora ]] || docker=$containerd_url/fedora
    release=$(os_release VERSION_ID)
    add_dnf_source containerd "$docker/${release%%.*}/\$basearch/stable" "$docker/gpg"
    wanted+=(containerd.io conntrack-tools)
  fi
  add_dnf_source kubernetes "$rpms/" "$rpms/repodata/repomd.xml.key"
  if lacks_kubernetes; then wanted+=("kubelet-$versions" "kubeadm-$versions"); fi
  echo "installing ${wanted[*]}"
  dnf --assumeyes --best --setopt=install_weak_deps=False install "${wanted[@]}"
  echo 'exclude=kubelet kubeadm kubectl cri-tools kubernetes-cni' >>"$root/etc/yum.repos.d/kubernetes.repo"
  # As kubeadm's manual asks: network plugins need the host's files.
  if [[ -e $root/etc/selinux/config ]]; then
    sed -i 's/^SELINUX=enforcing/SELINUX=permissive/' "$root/etc/selinux/config"
    setenforce 0 || true
  fi
}

# Whether nobody has written a configuration: there is none, or it is still the package's.
has_stock_containerd_config() {
  local file=$root/etc/containerd/config.toml sum
  [[ -e $file ]] || return 0
  [[ $(<"$file") != *'SystemdCgroup = true'* ]] || return 1
  if has dpkg-query; then
    sum=$(md5sum <"$file")
    [[ $(dpkg-query -W -f '${Conffiles}' containerd containerd.io 2>/dev/null) == *"${sum%% *}"* ]]
  else
    rpm -qf "$file" &>/dev/null && [[ $(rpm -Vf "$file") != *config.toml* ]]
  fi
}

# kubeadm's kubelet uses systemd's cgroups, and CNI DaemonSets install to /opt/cni/bin. Debian's defaults do neither,
# and Docker's package turns the CRI off.
configure_containerd() {
  mkdir -p "$root/etc/containerd"
  containerd config default | sed -e 's/SystemdCgroup = false/SystemdCgroup = true/' -e 's#/usr/lib/cni#/opt/cni/bin#' \
    >"$root/etc/containerd/config.toml"
  systemctl restart containerd
}

install_packages() {
  if lacks_containerd || lacks_kubernetes; then
    need_package_manager
    if has apt-get; then install_with_apt; else install_with_dnf; fi
  fi
  if has_stock_containerd_config; then configure_containerd; fi
}
