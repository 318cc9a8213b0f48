# A declared allocation is protected, so its release needs approval.
id: workers-release
kind: release
allocation: workers
approve: [all]
