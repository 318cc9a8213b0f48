# A build that is alive sends this now and then, each time under a new id.
# With no id in the file, submit makes one.
kind: renew
allocation: ci-build-1
ttl: 1m # from now
