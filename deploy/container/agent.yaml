# The image's config. Set variables over it, or mount your own in its place.
# A published port needs more than loopback. Both listeners still ask for a token.
nats:
  listen: 0.0.0.0:4222
http:
  listen: 0.0.0.0:8480
policy_files: [policies/*.yaml]
