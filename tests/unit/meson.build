# Each folder lists its tests as [name, library]; the source is <name>.c.
unit_tests = []
foreach folder : ['base', 'hcl', 'model', 'auth', 'net', 'mux', 'rpc', 'http', 'copy', 'home',
                  'store', 'gateway', 'node', 'cli']
  subdir(folder)
endforeach

foreach entry : unit_tests
  name = entry[0].underscorify()
  test(name, executable(name, entry[0] + '.c', dependencies: [entry[1], cmocka]), timeout: 120)
endforeach
