# Harbor's agent works in tmux, and would install it if the cluster had a route out.
ARG DEBIAN_IMAGE
FROM ${DEBIAN_IMAGE}
RUN apt-get update && apt-get install -y --no-install-recommends tmux
