# shellcheck shell=bash
# Builds as the user, so that only the finished programs run as root in the lab.

# built NAME CARGO_ARGUMENTS...: builds, and prints the path of the program NAME.
built() {
  cargo "${@:2}" --locked --message-format=json-render-diagnostics |
    sed -En 's/.*"executable":"([^"]*\/'"$1"'(-[0-9a-f]+)?)".*/\1/p'
}
