# Policies here, and in other .yaml files beside this one, are reloaded when they change.
policies: []
