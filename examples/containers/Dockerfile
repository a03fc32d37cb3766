# Podman, with a `docker` command, and rclone. They work in a pool that has the option `containers`.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN apt-get update \
  && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
    aardvark-dns catatonit crun fuse3 libcap2-bin nftables passt podman rclone uidmap \
  && rm -r /var/lib/apt/lists/*

# FUSE: the node agent mounts for the sandbox, and Sandbar's launcher is the fusermount that asks it.
RUN dpkg-divert --local --rename /usr/bin/fusermount3 \
  && ln -s /mnt/envd/launcher /usr/bin/fusermount3

# Podman: a sandbox has the IDs up to 65535, and no CAP_SYS_ADMIN, which a setuid newuidmap would need.
RUN printf 'user:1:999\nuser:1001:64535\n' | tee /etc/subuid >/etc/subgid \
  && chmod u-s /usr/bin/newuidmap /usr/bin/newgidmap \
  && setcap cap_setuid=ep /usr/bin/newuidmap cap_setgid=ep /usr/bin/newgidmap \
  && echo 'unqualified-search-registries = ["docker.io"]' >/etc/containers/registries.conf.d/docker.conf \
  && mkdir -p /var/empty \
  && ln -s podman /usr/local/bin/docker
COPY containers.conf storage.conf /etc/containers/
COPY --chmod=755 podman /usr/local/bin/
