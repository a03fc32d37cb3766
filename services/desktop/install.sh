#!/bin/sh
# Installs what E2B's desktop SDKs run: an X server, Xfce, the tools that see and drive them, and
# VNC for a browser. Run as root.
set -eu

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
  --option Dpkg::Options::=--force-unsafe-io \
  dbus-x11 fonts-dejavu-core libglib2.0-bin libgtk-3-bin librsvg2-common mousepad net-tools scrot \
  thunar x11-utils x11-xserver-utils x11vnc xauth xclip xdg-utils xdotool xfce4-appfinder \
  xfce4-panel xfce4-session xfce4-settings xfce4-terminal xfdesktop4 xfwm4 xvfb

# Only noVNC's pages are needed. Installing its package would bring a second Node, and OpenStack's libraries.
scratch=$(mktemp -d)
chown _apt "$scratch"
(cd "$scratch" && apt-get download novnc && dpkg-deb --extract novnc_*.deb .)
mkdir /opt/noVNC
cp -r "$scratch"/usr/share/novnc/. "$scratch/usr/share/doc/novnc/copyright" /opt/noVNC
rm -r /opt/noVNC/utils "$scratch" /var/lib/apt/lists/*
ln -sf vnc.html /opt/noVNC/index.html

# Its dependencies serve only its token plugins, and speed for large input.
pip install --quiet --no-cache-dir --no-deps --root-user-action ignore \
  --target /opt/websockify websockify==0.13.0
