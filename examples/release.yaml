# Gives the machines back erased, with the names, pool, tags and interfaces that they had.
id: web-release
kind: release
allocation: web
quick_erase: true
