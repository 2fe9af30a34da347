# The RPC server. The password comes from PGPASSWORD.
storage:
  cls: postgresql
  db: postgresql://postgres@postgres:5432/mirror
  objstorage: # what worker-contents.yml writes
    cls: pathslicing
    root: /srv/objects
    slicing: "0:2/2:4"
    compression: gzip
