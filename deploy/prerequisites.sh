# shellcheck shell=bash
# Sourced by the other scripts. Installs what they need on Debian or Ubuntu, if it is missing.

repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-$repository/target}")
export CARGO_TARGET_DIR=$target
# Debian leaves ethtool and its like off a user's PATH.
export PATH=$target/python/bin:$target/tools/bin:$PATH:/usr/sbin:/sbin
# Root would leave files in the checkout that its owner cannot remove.
export PYTHONDONTWRITEBYTECODE=1

fail() {
	echo "$0: $*" >&2
	exit 1
}

have() {
	command -v "$1" >/dev/null
}

heading() {
	printf '\n== %s\n' "$*"
}

# Usage: profile_directory PROFILE
# Prints where Cargo puts what it builds with a profile.
profile_directory() {
	if [[ $1 == dev ]]; then echo "$target/debug"; else echo "$target/$1"; fi
}

# Prints the variables that a command run through sudo must keep, with commas between them.
kept_variables() {
	compgen -e | grep -E '^(PATH|CI|PYTHONDONTWRITEBYTECODE|RUST_BACKTRACE|SANITIZER_.*)$' | paste -sd,
}

need_sudo() {
	((EUID == 0)) || have sudo || fail "this needs root: install sudo, or run it as root"
}

as_root() {
	need_sudo
	if ((EUID == 0)); then "$@"; else sudo --preserve-env="$(kept_variables)" "$@"; fi
}

# Usage: need_packages PACKAGE...
need_packages() {
	local package missing=()
	if ! have dpkg-query; then
		echo "This is not Debian or Ubuntu; assuming that it has the equivalents of: $*" >&2
		return
	fi
	for package; do
		dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
			grep -x installed >/dev/null || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	echo "Installing ${missing[*]}" >&2
	# One unreachable source fails the update, though the packages may come from another.
	as_root apt-get -qq update || true
	as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

# Usage: need_rust_component COMPONENT CARGO_SUBCOMMAND
need_rust_component() {
	cargo "$2" --version &>/dev/null && return
	have rustup || fail "$1 is missing; install it the way you installed Rust"
	rustup component add "$1"
}

# Usage: need_build_tools [PACKAGE]...
need_build_tools() {
	have cargo || fail "cargo is not on PATH; install Rust, and run this without sudo"
	need_packages clang llvm libclang-dev gcc libc6-dev make m4 pkg-config libelf-dev libpcap-dev \
		zlib1g-dev "$@"
	# libbpf-cargo formats its skeletons, and fails on rustup's stand-in for a missing rustfmt.
	need_rust_component rustfmt fmt
}

# Usage: need_python_packages PIP_ARGUMENT...
# Pip leaves pinned packages alone, and stays off the network, unless a pin has changed.
need_python_packages() {
	need_packages python3 python3-venv
	"$target/python/bin/python3" -m pip --version &>/dev/null ||
		{ rm -rf "$target/python" && python3 -m venv "$target/python" && hash -r; }
	"$target/python/bin/python3" -m pip install --quiet --disable-pip-version-check "$@"
}

# Usage: need_go_tool GO_PACKAGE CONDA_VERSION GO_VERSION
# Takes a ready-made build where there is micromamba, and otherwise builds the tool.
need_go_tool() {
	local name=${1##*/} tools=$target/tools
	have "$name" && return
	echo "Installing $name in $tools" >&2
	mkdir -p "$tools/bin"
	if have micromamba; then
		micromamba create --quiet --yes --prefix "$tools/$name" \
			--override-channels --channel conda-forge "$name=$2"
		ln -sf "../$name/bin/$name" "$tools/bin"
	else
		have go || need_packages golang-go ca-certificates
		CGO_ENABLED=0 GOBIN=$tools/bin go install "$1@v$3"
	fi
}

need_cargo_deb() {
	have cargo-deb && return
	echo "Installing cargo-deb in $target/tools" >&2
	cargo install --quiet --locked --debug --no-default-features --root "$target/tools" cargo-deb@3.8.0
}

need_cargo_fuzz() {
	have cargo-fuzz && return
	echo "Installing cargo-fuzz in $target/tools" >&2
	cargo install --quiet --locked --debug --root "$target/tools" cargo-fuzz@0.13.2
}

need_buf() {
	need_go_tool github.com/bufbuild/buf/cmd/buf 1.66.0 1.66.0
}

need_grpc_tools() {
	need_python_packages --requirement "$repository/deploy/controller/requirements.txt"
	# The older one is for Debian 12's Go.
	need_go_tool github.com/fullstorydev/grpcurl/cmd/grpcurl 1.9.3 1.8.9
}

# etcd's package would start a service, so it is unpacked among the tools.
need_etcd() {
	local home=$target/tools/etcd package
	have etcd && have etcdctl && return
	have apt-get || fail "etcd or etcdctl is missing; install version 3.4 or later"
	echo "Installing etcd in $home" >&2
	as_root apt-get -qq update || true
	rm -rf "$home"
	mkdir -p "$home" "$target/tools/bin"
	(cd "$home" && apt-get -qq download etcd-server etcd-client)
	for package in "$home"/*.deb; do
		dpkg-deb --extract "$package" "$home"
	done
	ln -sf ../etcd/usr/bin/{etcd,etcdctl} "$target/tools/bin"
}

# Suricata is only ever run by hand or by a test. Version 8 is built for Debian 13, so it is unpacked
# among the tools with all its libraries, and started through their loader. EVE's schema comes from
# its source.
need_suricata() {
	local home=$target/tools/suricata-8 suites=trixie,trixie-backports packages archive
	local apt_get=(suite_apt "$home/apt" "$suites" apt-get -qq --target-release trixie-backports)
	# For suricata-update.
	need_packages python3 python3-yaml
	[[ ! -f $home/schema.json ]] || return 0
	have apt-get || fail "the tests take Suricata 8 from Debian, which needs apt"
	echo "Installing Suricata 8 in $home" >&2
	need_packages debian-archive-keyring xz-utils
	rm -rf "$home" "$target/tools/bin/suricata"
	mkdir -p "$target/tools/bin"
	"${apt_get[@]}" update
	mapfile -t packages < <("${apt_get[@]}" install --simulate --no-install-recommends suricata |
		awk '$1 == "Inst" && $2 ~ /^(suricata$|lib|zlib)/ { print $2 }')
	(cd "$home/apt" && "${apt_get[@]}" download "${packages[@]}" suricata-update &&
		"${apt_get[@]}" source --download-only suricata)
	for archive in "$home"/apt/*.deb; do dpkg-deb --extract "$archive" "$home"; done
	cat >"$target/tools/bin/suricata" <<-EOF
		#!/bin/sh
		libraries="$home/usr/lib/x86_64-linux-gnu"
		exec "\$libraries/ld-linux-x86-64.so.2" --library-path "\$libraries" "$home/usr/bin/suricata" "\$@"
	EOF
	chmod +x "$target/tools/bin/suricata"
	tar --extract --to-stdout --wildcards --file "$home"/apt/suricata_*.orig.tar.?z \
		'*/etc/schema.json' >"$home/apt/schema.json"
	mv "$home/apt/schema.json" "$home"
	rm -rf "$home/apt"
}

# Likewise unpacked, since its package would start a service. It needs no library but libc.
need_prometheus() {
	local home=$target/tools/prometheus packages=(prometheus) archive
	have prometheus && have promtool && return
	have apt-get || fail "prometheus or promtool is missing; install Prometheus"
	echo "Installing Prometheus in $home" >&2
	as_root apt-get -qq update || true
	# Later releases have it in a package of its own.
	[[ -z $(apt-cache madison promtool) ]] || packages+=(promtool)
	rm -rf "$home"
	mkdir -p "$home" "$target/tools/bin"
	(cd "$home" && apt-get -qq download "${packages[@]}")
	for archive in "$home"/*.deb; do dpkg-deb --extract "$archive" "$home"; done
	ln -sf ../prometheus/usr/bin/{prometheus,promtool} "$target/tools/bin"
}

# Real servers and their clients. The packages would start services, so they are unpacked among the
# tools, with what this system lacks for them. `tests/services/enter` lays that over /usr.
need_services() {
	local home=$target/tools/services packages archive
	local wanted=(nginx ngtcp2-client ngtcp2-server swaks python3-aiosmtpd vsftpd lftp samba samba-vfs-modules smbclient
		fail2ban)
	[[ ! -f $home/packages || $(<"$home/packages") != "${wanted[*]}" ]] || return 0
	have apt-get || fail "the tests take their servers from Debian or Ubuntu, which needs apt"
	echo "Installing ${wanted[*]} in $home" >&2
	as_root apt-get -qq update || true
	rm -rf "$home"
	mkdir -p "$home"/{apt,usr/{bin,sbin,lib}} "$target/tools/bin"
	ln -s usr/{bin,sbin,lib} "$home"
	mapfile -t packages < <(apt-get install --simulate --reinstall --no-install-recommends "${wanted[@]}" |
		awk '$1 == "Inst" { print $2 }')
	(cd "$home/apt" && apt-get -qq download "${packages[@]}")
	for archive in "$home"/apt/*.deb; do
		dpkg-deb --fsys-tarfile "$archive" | tar --extract --keep-directory-symlink --directory "$home"
	done
	rm -rf "$home/apt"
	echo "${wanted[*]}" >"$home/packages"
}

# Usage: suite_apt STATE_DIRECTORY SUITE[,SUITE]... apt-get|apt-cache ARGUMENT...
# Runs apt on some suites of Debian's, with a state of its own, so it works on other releases too.
suite_apt() {
	local keys=/usr/share/keyrings/debian-archive-keyring.gpg suite
	mkdir -p "$1/lists/partial"
	for suite in ${2//,/ }; do
		echo "deb [arch=amd64 signed-by=$keys] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} $suite main"
	done | sed "\${p;s/^deb/deb-src/}" >"$1/sources.list"
	"$3" -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1" -o Dir::State::Status=/dev/null \
		-o "Dir::Etc::SourceList=$1/sources.list" -o Dir::Etc::SourceParts=/dev/null \
		-o APT::Architecture=amd64 -o APT::Sandbox::User=root "${@:4}"
}

# Usage: unpack_from_suite STATE_DIRECTORY SUITE DESTINATION PACKAGE...
unpack_from_suite() {
	local archive
	(cd "$1" && suite_apt "$1" "$2" apt-get -qq download "${@:4}")
	for archive in "$1"/*.deb; do dpkg-deb --extract "$archive" "$3"; done
}

# Debian 12's QEMU has no igb. Its backport is unpacked among the tools, and needs only the libraries
# that the system's QEMU has brought.
need_backported_qemu() {
	local home=$target/tools/qemu suite=bookworm-backports
	[[ ! -d $home/usr ]] || return 0
	grep -qx VERSION_CODENAME=bookworm /etc/os-release || fail "this QEMU has no igb; install 8.1 or later"
	echo "Installing QEMU in $home" >&2
	rm -rf "$home"
	suite_apt "$home/apt" $suite apt-get -qq update
	unpack_from_suite "$home/apt" $suite "$home/apt/files" qemu-system-{x86,common,data} seabios
	mv "$home/apt/files/usr" "$home"
	rm -rf "$home/apt"
}
