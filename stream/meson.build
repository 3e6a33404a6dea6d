stream_sources = files(
  'bridge.c',
  'frame.c',
  'frame_queue.c',
  'inbox.c',
  'log_feed.c',
  'multiplexer.c',
  'nomad/edge.c',
  'nomad/messages.c',
  'nomad/source.c',
  'outbox.c',
  'port.c',
  'port_native.c',
  'session/attachment.c',
  'session/journal.c',
  'session/session.c',
  'socket_source.c',
)
stream_needs = [rpc, http]
stream = declare_dependency(
  link_with: static_library('stream', stream_sources, dependencies: stream_needs),
  dependencies: stream_needs)
