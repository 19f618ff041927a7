"""The HTTP interface: thin routers, one for each resource."""
