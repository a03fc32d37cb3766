#!/bin/sh
# Installs the desktop's big applications: browsers, an office suite and smaller tools. Run as root.
set -eu

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
  --option Dpkg::Options::=--force-unsafe-io \
  at-spi2-core chromium ffmpeg firefox-esr fonts-liberation fonts-noto-cjk fonts-noto-color-emoji \
  galculator gedit libreoffice-calc libreoffice-draw libreoffice-gtk3 libreoffice-impress \
  libreoffice-math libreoffice-writer netcat-openbsd pcmanfm python3-numpy ristretto tint2 x11-apps \
  xarchiver xfce4-screenshooter xfce4-taskmanager xpaint xpdf
rm -r /var/lib/apt/lists/*
update-alternatives --set x-www-browser /usr/bin/firefox-esr

# Under Xfce, LibreOffice may take the icons for a dark theme, which cannot be seen on a light one.
find /usr/share/libreoffice /usr/lib/libreoffice -name 'images_*_dark*.zip' -delete
