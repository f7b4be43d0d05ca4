#!/bin/sh
# Installs moto, an emulator of AWS, from PyPI where the lab looks for it.
set -eu

moto=5.2.7
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kube-node-agent/moto-$moto
[ ! -e "$prefix/complete" ] || exit 0

echo "Installing moto $moto into $prefix"
python3 -m venv --clear "$prefix"
"$prefix/bin/pip" install --quiet --no-compile --disable-pip-version-check "moto[ec2]==$moto" 'flask<4' 'flask-cors<7'
touch "$prefix/complete"
