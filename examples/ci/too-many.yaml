# While borrow.yaml holds two of ci's three machines, this is refused with "quota".
id: ci-build-2
kind: allocate
count: 2
match: {}
