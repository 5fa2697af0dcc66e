# shellcheck shell=bash
# Starts nodeherd, talks to it, and shows a group's progress.

die() {
  echo "quickstart: $*" >&2
  exit 1
}

# start_service PROGRAM FOLDER: serves FOLDER/nodeherd.toml, whose data_dir is `data`.
start_service() {
  env -u NODEHERD_TOKEN "$1" serve --config "$2/nodeherd.toml" >"$2/log" 2>&1 &
  service_pid=$!
  until url=$(sed -n 's/^Listening on //p' "$2/log") && [[ $url ]]; do
    kill -0 "$service_pid" 2>/dev/null || die "$(<"$2/log")"
    sleep 0.1
  done
  token=$(<"$2/data/admin-token")
}

# api METHOD PATH [JSON]
api() {
  curl --silent --show-error --fail-with-body --noproxy '*' --request "$1" ${3:+--data "$3"} \
    --header @<(echo "Authorization: Bearer $token") "$url/api/v1$2"
}

sign_in_link() { echo "$url$(api POST /sign-in-links | jq -r .path)"; }

# await_ready GROUP COUNT: prints each step as it starts. A failure ends the script with its cause.
await_ready() {
  local vms line shown='' started=$SECONDS
  while true; do
    vms=$(api GET "/vms?group=$1")
    while read -r line; do
      [[ $shown == *"$line;"* ]] || printf '%5d s  %s\n' $((SECONDS - started)) "$line"
      shown+="$line;"
    done < <(jq -r '.items[] | .name + "  " + (
      (.steps[] | select(.startedAt) | .name), (select(.phase == "Ready") | .phase),
      (select(.phase == "Pending") | .wait.message // empty))' <<<"$vms")
    line=$(jq -r '.items[].failure // empty | "\(.code): \(.message)\n\(.hint)\n\(.logTail // "")"' <<<"$vms")
    [[ -z $line ]] || die "$line"
    [[ $(jq '[.items[] | select(.phase == "Ready")] | length' <<<"$vms") != "$2" ]] || return 0
    ((SECONDS - started < 1800)) || die "the VMs were not Ready after 30 minutes"
    sleep 1
  done
}

# await_no_vms GROUP
await_no_vms() {
  local started=$SECONDS
  until [[ $(api GET "/vms?group=$1" | jq '.items | length') == 0 ]]; do
    ((SECONDS - started < 600)) || die "VMs are left: $(api GET "/vms?group=$1" | jq -c '.items[] | {name, wait}')"
    sleep 1
  done
}
