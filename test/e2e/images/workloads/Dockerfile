# The code interpreter, with programs whose memory the tests save.
ARG INTERPRETER_IMAGE
FROM ${INTERPRETER_IMAGE}
RUN mkdir -p /etc/postgresql-common \
  && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.conf \
  && apt-get update \
  && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
    -o Dpkg::Options::=--force-confold postgresql \
  && rm -rf /var/lib/apt/lists/* /usr/lib/*/libLLVM* /usr/lib/*/libz3* /usr/lib/postgresql/*/lib/bitcode \
  && install -d -o user -g user /srv/postgres /srv/vite
RUN cd /srv/vite && npm install --cache /tmp/npm --no-audit --no-fund vite@8.3.4 \
  && rm -r /tmp/npm && chown -R user:user . \
  && runuser -u user -- /usr/lib/postgresql/*/bin/initdb --no-sync --wal-segsize=1 /srv/postgres
COPY trap.c /tmp/
RUN gcc -shared -fPIC -Wall -o /opt/trap.so /tmp/trap.c
COPY --chmod=755 workload /usr/local/bin/
COPY workloads /opt/workloads
