#!/bin/sh
#
# --- Start MAAS 1.0 script metadata ---
# name: 99-notify-maas-agent
# title: Notify maas-agent
# description: Asks maas-agent to read this machine from MAAS now. Always passes.
# script_type: commissioning
# parallel: any
# --- End MAAS 1.0 script metadata ---
#
# Fill in the first two settings, then upload the file:
#   maas PROFILE node-scripts create script@=99-notify-maas-agent.sh
#
# Every machine that is commissioned can read this file, so give it
# http.hook_token and never http.token. The metadata has no timeout, because
# MAAS fails a script that reaches one; curl's own limit bounds the run.

# The agent as machines reach it, such as http://agent.example.test:8480.
url=${MAAS_AGENT_URL:-}
token=${MAAS_AGENT_HOOK_TOKEN:-}
# The agent's certificate authority in PEM, if it is a private one.
ca=''
# Where /proc and /sys are found.
root=${MAAS_AGENT_ROOT:-}

# MAAS gives a script no system id, so the machine names itself by a MAC:
# the one it booted from, or else that of its first network card.
own_mac() {
	sed -n 's/.*BOOTIF=01[-:]\([0-9A-Fa-f:-]\{17\}\).*/\1/p' "$root/proc/cmdline" | tr - : | grep . && return
	for nic in "$root"/sys/class/net/*; do
		[ -e "$nic/device" ] && grep -Eix '([0-9a-f]{2}:){5}[0-9a-f]{2}' "$nic/address" && return
	done
}

notify() {
	if [ -z "$url" ] || [ -z "$token" ]; then
		echo "url or token is not filled in"
		return 1
	fi
	if ! mac=$(own_mac) || [ -z "$mac" ]; then
		echo "this machine shows no MAC address"
		return 1
	fi
	set --
	if [ -n "$ca" ]; then
		ca_file=$(mktemp) || return
		trap 'rm -f "$ca_file"' EXIT
		printf '%s\n' "$ca" >"$ca_file"
		set -- --cacert "$ca_file"
	fi
	# The token goes by standard input, to stay out of the process list.
	printf 'Authorization: Bearer %s\n' "$token" |
		curl --disable --silent --show-error --fail --max-time 5 --noproxy '*' --output /dev/null "$@" \
			--header @- --header 'Content-Type: application/json' \
			--data "{\"mac\": \"$mac\"}" --url "${url%/}/hooks/machine"
}

# The subshell keeps any error from ending the script.
if (notify) 2>&1; then
	echo "maas-agent was notified."
else
	echo "maas-agent was not notified; it will see this machine at its next poll."
fi
exit 0
