stream_sources = files(
  'native.c',
  'nomad/line_editor.c',
)
if has_agent
  stream_sources += files(
    'bridge.c',
    'log_feed.c',
    'nomad/edge.c',
    'nomad/exec_channel.c',
    'nomad/messages.c',
    'nomad/source.c',
    'pacer.c',
  )
endif
stream_needs = [home, http]
stream = declare_dependency(
  link_with: static_library('stream', stream_sources, dependencies: stream_needs),
  dependencies: stream_needs)
