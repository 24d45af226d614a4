#!/bin/sh
# Install bubblewrap and Chromium where apt can do so with no password. Their tests skip otherwise.
missing=""
command -v bwrap >/dev/null || missing="bubblewrap"
command -v chromium >/dev/null || missing="$missing chromium"
[ -n "$missing" ] && command -v apt-get >/dev/null || exit 0

if [ "$(id -u)" != 0 ]; then
    sudo -n true 2>/dev/null || exit 0
    as_root="sudo -n"
fi
apt="$as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq"
echo "Installing for the tests, with apt:" $missing "(\`make test APT=no\` leaves the system alone)"
$apt update || exit 0
for package in $missing; do
    $apt install -y --no-install-recommends "$package" >/dev/null </dev/null
done
exit 0
