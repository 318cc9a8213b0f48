#!/bin/sh
# Waits for maas-agent to hand this machine over, does what the claim says, reports, and removes itself.
# Each step leaves a file, so that a restart or a reboot goes on from there.
set -u
umask 077
root=${MAAS_AGENT_ROOT:-}
dir=$root/var/lib/maas-agent-stock
cd "$dir" || exit
url=$(cat url)
not_set_up=125
interrupted=255

# post HOOK SECONDS [OPTION]... prints the HTTP status, or 000 if the answer was not whole.
post() {
  hook=$1 seconds=$2
  shift 2
  [ ! -s ca.pem ] || set -- "$@" --cacert ca.pem
  code=$(curl -q -sS --globoff --connect-timeout 5 --max-time "$seconds" -X POST -H @header \
    -w '%{http_code}' "$@" --url "$url/hooks/stock/$hook") || code=000
  echo "$code"
}

report() { post report 8 -o /dev/null --data-urlencode claim@id "$@"; }

# back_off MOST sleeps for between half and all of a time that doubles up to MOST seconds.
delay=0
back_off() {
  delay=$((delay * 2 + 1))
  [ "$delay" -le "$1" ] || delay=$1
  tenths=$((delay * 5 + $(od -An -N2 -tu2 /dev/urandom) % (delay * 5)))
  sleep "$((tenths / 10)).$((tenths % 10))"
}

# deliver reports until the agent has heard, and fails if the agent has given the claim up.
deliver() {
  delay=0
  while :; do
    case $(report "$@") in
    200) return 0 ;;
    404) return 1 ;;
    esac
    back_off 10
  done
}

# keep FROM TO gives a file its name, whole and on disk.
keep() { sync "$1" && mv "$1" "$2" && sync .; }

# A claim has a line for each field: its name, a space, and its value in base64.
field() { sed -n "s/^$1 //p" claim | base64 -d; }

await_claim() {
  while [ ! -e claim ]; do
    code=$(post claim 40 -o answer)
    case $code in
    200) { grep -q '^id .' answer && keep answer claim; } || back_off 10 ;;
    204) delay=0 ;;
    404) delay=60 && back_off 60 ;;
    *) back_off 10 ;;
    esac
  done
}

set_hostname() {
  name=$(field hostname)
  case $name in
  '') return 0 ;;
  -* | *[!A-Za-z0-9.-]*) echo "the claim's hostname is not valid" >&2 && return 1 ;;
  esac
  printf '%s\n' "$name" >"$root/etc/hostname" &&
    printf '\n127.0.1.1 %s\n' "$name" >>"$root/etc/hosts" &&
    hostname -F "$root/etc/hostname"
}

# default_user prints the passwd entry of cloud-init's default user: as the user data names it, or else the image.
default_user() {
  user=$(cat "$root/var/lib/cloud/instance/cloud-config.txt" "$root/etc/cloud/cloud.cfg" 2>/dev/null | awk '
    /^user: [^ ]/ || inside && $1 == "name:" { print $2; exit }
    /^[^ #]/ { inside = 0 }
    /^user:/ || $1 == "default_user:" { inside = 1 }')
  awk -F: -v user="$user" '$1 == user { print; found = 1 } END { exit !found }' "$root/etc/passwd"
}

install_keys() {
  field ssh_keys >keys || return
  [ -s keys ] || return 0
  default_user >account || { echo "there is no default user to give the keys to" >&2 && return 1; }
  IFS=: read -r _ _ uid gid _ home _ <account
  ssh=$root$home/.ssh
  mkdir -p "$ssh" && { echo && cat keys; } >>"$ssh/authorized_keys" && chown "$uid:$gid" "$ssh" "$ssh/authorized_keys"
}

run_script() {
  field script >./script && chmod 700 script || return "$not_set_up"
  [ -s script ] || return 0
  (while sleep 10 && kill -0 $$; do report; done) >/dev/null 2>&1 &
  heartbeat=$!
  # In a session of its own, a script that signals its process group does not end this one.
  (umask 022 && cd / && exec setsid -w "$dir/script") </dev/null >>"$root/var/log/maas-agent-claim.log" 2>&1
  result=$?
  kill "$heartbeat"
  return "$result"
}

hand_over() {
  [ ! -e started ] || return "$interrupted"
  set_hostname && install_keys && touch mark && keep mark started || return "$not_set_up"
  run_script
}

await_claim
field id >./id
# The first report makes sure that the claim has not gone to another machine meanwhile.
if [ ! -e status ] && deliver; then
  hand_over
  status=$?
  printf %s "$status" >result && keep result status
fi
[ ! -e status ] || status=$(cat status)
[ -z "${status:-}" ] || deliver --data "status=$status"

# No daemon-reload: systemd would forget KillMode, and end what the script has left running.
units=$root/etc/systemd/system
rm -f "$units/multi-user.target.wants/maas-agent-stock.service" "$units/maas-agent-stock.service"
rm -rf "$dir"
