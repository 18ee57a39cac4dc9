"""Many tables from one set of records: linking, editions and the finished files."""
