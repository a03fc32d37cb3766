#!/bin/sh
# Adds R, Java and the heaviest Python libraries. Its arguments are further Debian packages.
set -eu
cd "$(dirname "$0")"

# The JDK's packages link manual pages into a folder that slim images lack.
mkdir -p /usr/share/man/man1
sh pip-install.sh requirements.txt &
python_packages=$!
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
  openjdk-21-jdk-headless r-base r-base-dev r-cran-irkernel "$@"
rm -r /var/lib/apt/lists/*
wait "$python_packages"

ln -s /usr/lib/jvm/java-21-openjdk-* /usr/lib/jvm/default
find /usr/local/lib -type d ! -user user -exec chown user:user {} +
