# Software Heritage's own storage, for its schemas and its RPC server.
FROM python:3.11.11-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends postgresql-client libmagic1 && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir swh.storage==4.3.0 swh.objstorage==7.4.1 swh.journal==3.0.0 swh.model==8.4.1 swh.core==5.0.1 gunicorn==27.0.1
RUN useradd --create-home --uid 10001 swh
# As in replay's image: whichever container mounts the new volume first gives it its owner.
RUN install -d -o 10001 -g 10001 /srv/objects
USER 10001:10001
