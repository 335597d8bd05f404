# shellcheck shell=bash
# shellcheck disable=SC2317 # The examples call the functions.
# The reader's host, as the manual's examples take it to be. manual.rs runs this in namespaces of its
# own, then `before_PAGE`, then that page's examples.
set -euo pipefail
trap 'echo "failed: $BASH_COMMAND" >&2' ERR

mount -t tmpfs none /run
ip netns add client
ip link add eth0 up type veth peer name eth0 netns client
ip address add 192.0.2.2/24 dev eth0
ip -netns client address add 192.0.2.1/24 dev eth0
ip -netns client link set eth0 up
cp deploy/policies/server.json policy.json

# Usage: until_it_says WORDS COMMAND...
# Leaves a command running, as a reader would in another terminal.
until_it_says() {
	local words=$1 log
	log=$(mktemp log.XXXX)
	"${@:2}" >"$log" 2>&1 &
	until grep -q "$words" "$log"; do
		kill -0 $! || { cat "$log" >&2 && return 1; }
		sleep 0.02
	done
}

# Usage: stop PID_FILE
stop() {
	[[ -f $1 ]] || return 0
	kill "$(<"$1")"
	wait "$(<"$1")"
	rm "$1"
}

sudo() { "$@"; }
client() { ip netns exec client "$@"; }

sanitizerd() {
	stop daemon.pid
	case $1 in
	replay | doctor) command sanitizerd "$@" ;;
	*)
		until_it_says "INFO ready" env sanitizerd "$@" --ephemeral --state-dir state
		echo $! >daemon.pid
		;;
	esac
}

sanctl() {
	case $* in
	"alerts --follow") until_it_says TIME env sanctl "$@" ;;
	capture*--count*) command sanctl "$@" ;;
	capture*) command sanctl "$@" --count 1 ;;
	top) TERM=xterm until_it_says TRAFFIC sh -c 'sleep 600 | script -qefc "stty cols 80 rows 24; sanctl top"' ;;
	*) command sanctl "$@" ;;
	esac
}

sanitizer-exporter() {
	stop exporter.pid
	until_it_says listening env sanitizer-exporter "$@"
	echo $! >exporter.pid
}

# A certificate for this host, which is its own authority's.
make_certificates() {
	local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
	"${new[@]}" -subj /CN=ca -keyout ca.key -out ca.pem
	"${new[@]}" -subj /CN=host -keyout host.key -out host.pem -CA ca.pem -CAkey ca.key \
		-addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1
}

before_README() {
	sanitizerd --interface eth0 --policy policy.json
}

before_api() {
	sanitizerd --interface eth0
	# Version 1.8 knows no unix:// addresses.
	[[ $(grpcurl -version 2>&1) != *1.8.* ]] || grpcurl() { command grpcurl -unix "${@#unix://}"; }
}

before_connections() {
	sanitizerd --interface eth0 --policy example.json
	client ip address add 198.51.100.7/32 dev eth0
	ip route add 198.51.100.7 dev eth0
	until_it_says listening python3 -uc 'import signal, socket
server = socket.create_server(("", 22)); print("listening"); signal.pause()'
	until_it_says connected client python3 -uc 'import signal, socket
held = socket.create_connection(("192.0.2.2", 22), None, ("198.51.100.7", 0))
print("connected"); signal.pause()'
	until [[ $(sanctl flow list) == *" open "* ]]; do sleep 0.02; done
}

before_attacks() {
	sanitizerd --interface eth0 --policy example.json
}

before_fleets() {
	make_certificates
	local url=https://127.0.0.1:2379
	until_it_says "ready to serve" etcd --data-dir etcd --cert-file host.pem --key-file host.key \
		--listen-client-urls $url --advertise-client-urls $url --heartbeat-interval 20 --election-timeout 100
	export ETCDCTL_API=3 ETCDCTL_CACERT=ca.pem ETCDCTL_ENDPOINTS=$url ETCDCTL_COMMAND_TIMEOUT=30s
}

before_floods() {
	echo 203.0.113.0/25 >drop.txt
	mkdir site
	echo 203.0.113.128/25 >site/drop.txt
	until_it_says Serving python3 -um http.server --bind 127.0.0.1 --directory site 8080
	sanitizerd --interface eth0 --policy example.json
}

before_ids() {
	cp -r deploy/signatures rules
	cp tests/reference/input.pcap capture.pcap
}

before_metrics() {
	make_certificates
	echo secret >token
	prometheus() { until_it_says "Server is ready" env prometheus "$@"; }
}

before_offload() {
	sanitizerd --interface eth0
}

before_operations() {
	ip link add eth1 type veth
	mkdir etc
	mv example.toml policy.json etc
	echo '{"version": "1"}' >policy.json
	sanitizerd --config etc/example.toml
}

before_sansock() {
	printf '#!/bin/sh\necho serving\nexec sleep 600\n' >my-server
	chmod +x my-server
	PATH=$PWD:$PATH
	sansock() {
		if [[ $1 == knock ]]; then command sansock "$@"; else until_it_says serving env sansock "$@"; fi
	}
}

before_indicators() {
	mkdir rules
	mv example.rules rules
}

before_signatures() {
	mkdir rules
	mv example.rules rules
	mv example.classification rules/classification.config
	mv example.threshold rules/threshold.config
	sanctl check --strict --signatures rules
}

before_troubleshooting() {
	sanitizerd --interface eth0
	sanctl rule add '{"name": "blocked", "dst_port": 9, "action": "drop"}' \
		'{"name": "web", "dst_port": 80, "normalize": ["clamp_mss"], "mss_clamp": 1400}'
	client python3 -c 'import socket, time
while True:
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("192.0.2.2", 9))
    socket.socket().connect_ex(("192.0.2.2", 80))
    time.sleep(0.01)' &
}
