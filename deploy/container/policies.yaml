# See docs/policies.md.
policies: []
