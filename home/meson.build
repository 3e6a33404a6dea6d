home_sources = files(
  'attachment.c',
  'budget.c',
  'descriptor_channel.c',
  'frame.c',
  'frame_queue.c',
  'frame_stream.c',
  'inbox.c',
  'journal.c',
  'multiplexer.c',
  'outbox.c',
  'process_io.c',
  'process_tree.c',
  'service.c',
  'session.c',
  'socket_source.c',
  'spawn.c',
)
home_needs = [rpc, copy]
home = declare_dependency(
  link_with: static_library('home', home_sources, dependencies: home_needs),
  dependencies: home_needs)
