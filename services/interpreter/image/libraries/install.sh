#!/bin/sh
# Installs the everyday libraries and fonts, and what the server loads from outside its bundle.
# Nothing here depends on our own sources, so that an edit to those rebuilds only a thin layer.
set -eu
cd "$(dirname "$0")"

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
  fonts-liberation fonts-noto-cjk fonts-symbola
rm -r /var/lib/apt/lists/*

mkdir -p /opt/sandbar
cp package.json package-lock.json /opt/sandbar
npm ci --prefix /opt/sandbar --cache "$PWD/npm" --ignore-scripts --no-audit --no-fund
rm -rf /opt/sandbar/node_modules/zeromq/build/darwin /opt/sandbar/node_modules/zeromq/build/win32
(cd /opt/sandbar && node -e "require('zeromq')")

sh pip-install.sh requirements.txt
# Compiling every module takes longer than installing it. This compiles those that are in common
# use, and builds matplotlib's font cache.
env -u PYTHONDONTWRITEBYTECODE python3 -P -Xfrozen_modules=off -W ignore warm_up.py
site_packages=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
ln -s /opt/sandbar/python/sandbar.pth "$site_packages"
# So that `pip install --upgrade` works without sudo.
find "$site_packages" /usr/local/share /usr/local/etc -type d ! -user user -exec chown user:user {} +
