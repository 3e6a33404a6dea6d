# Each target is <name>.c with its inputs in corpus/<name>/. Without libFuzzer it replays them.
fuzz_targets = {
  'cron': model,
  'exec': stream,
  'filter': model,
  'grpc': node,
  'hcl': cli,
  'msgpack': rpc,
  'policy': auth,
  'recording': cli,
  'sftp': copy,
  'text': cli,
  'websocket': http,
  'yamux': mux,
}

foreach name, library : fuzz_targets
  if get_option('libfuzzer')
    executable('fuzz_' + name, name + '.c', dependencies: library, link_args: '-fsanitize=fuzzer')
  else
    test('fuzz_' + name, executable('fuzz_' + name, name + '.c', 'replay.c', dependencies: library),
         args: meson.current_source_dir() / 'corpus' / name, timeout: 120)
  endif
endforeach
