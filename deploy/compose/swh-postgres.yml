# The RPC server. The password comes from PGPASSWORD.
storage:
  cls: postgresql
  db: postgresql://postgres@postgres:5432/mirror
  objstorage: {cls: noop}
