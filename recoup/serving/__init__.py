"""The decision service, its HTTP interface, webhook processing and the charging worker."""
