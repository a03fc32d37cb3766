# The test puts the name of its own image here.
FROM tmux
ENV KIT=/srv/app
ENV PATH=/srv/app/current:$PATH
COPY app /srv/app
RUN printf '%s\n' 3 14 25 >"$KIT/numbers.txt"
WORKDIR /srv/work
