"""Object storages, which hold the bytes of files. The reference fills them, and reads back what we wrote."""
