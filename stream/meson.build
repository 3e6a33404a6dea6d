stream_sources = files(
)
stream_needs = [rpc, http]
stream = declare_dependency(
  link_with: static_library('stream', stream_sources, dependencies: stream_needs),
  dependencies: stream_needs)
