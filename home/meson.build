home_sources = files(
  'frame.c',
  'frame_queue.c',
  'frame_stream.c',
  'inbox.c',
  'multiplexer.c',
  'outbox.c',
  'socket_source.c',
  'typeahead.c',
)
if has_agent
  home_sources += files(
    'attachment.c',
    'budget.c',
    'descriptor_channel.c',
    'journal.c',
    'process_io.c',
    'process_tree.c',
    'service.c',
    'session.c',
    'spawn.c',
  )
endif
home_needs = [rpc, copy]
home = declare_dependency(
  link_with: static_library('home', home_sources, dependencies: home_needs),
  dependencies: home_needs)
