shim_sources = files(
  'home.c',
  'libarchive.c',
  'libc_stubs.c',
  'main.c',
  'rendezvous.c',
  'sources.c',
)

# What the shim takes from the folders before it. The linker drops the functions that it never calls.
shim_borrowed_sources = [base_sources, home_sources, mux_sources] + files(
  '../copy/checksum.c',
  '../copy/draft.c',
  '../copy/holes.c',
  '../copy/overwrite.c',
  '../copy/pack.c',
  '../copy/sftp_reply.c',
  '../copy/sftp_request.c',
  '../copy/sftp_server.c',
  '../copy/unpack.c',
  '../model/exec/exec.c',
  '../model/exec/session.c',
  '../net/address.c',
  '../net/budget.c',
  '../net/channel.c',
  '../net/dial.c',
  '../net/listener.c',
  '../net/pair.c',
  '../net/socket_linux.c',
  '../rpc/pack.c',
  '../rpc/wire.c',
)

# The shim ignores the build's type and sanitizers, and may be for another processor, so the
# compiler is called directly.
shim_compile_args = c_args + fortify_args + [
  '-std=c17', '-O2', '-fPIE', '-fstack-clash-protection',
  '-ffunction-sections', '-fdata-sections', '-I' + meson.project_source_root(),
]
shim_link_args = [
  '-static-pie', '-Wl,--gc-sections,-z,relro,-z,now,--fatal-warnings',
  '-luv_a', '-ljansson', '-lmsgpackc', '-larchive', '-lm',
]
# These would load code or settings from the task's root. A call that can be reached fails to link,
# with an undefined __wrap_NAME, unless libc_stubs.c has a replacement.
foreach name : ['dlopen', 'freeaddrinfo', 'getaddrinfo', 'getgrgid_r', 'getgrnam_r', 'getnameinfo',
                'getpwnam_r', 'getpwuid_r', 'iconv', 'iconv_close', 'iconv_open', 'newlocale',
                'setlocale']
  shim_link_args += '-Wl,--wrap=' + name
endforeach

# For each machine, as `uname -m` names it: the compiler, and strip.
shim_tools = {host_machine.cpu_family(): [cc.cmd_array(), find_program('strip')]}
cross_root = get_option('cross_root')
if cross_root != ''
  machine = host_machine.cpu_family() == 'aarch64' ? 'x86_64' : 'aarch64'
  triplet = machine + '-linux-gnu'
  shim_tools += {machine: [
    [find_program(triplet + '-gcc').full_path(), '-isystem', cross_root / 'usr/include',
     '-L' + cross_root / 'usr/lib' / triplet],
    find_program(triplet + '-strip'),
  ]}
endif

embed = [find_program('embed.sh'), '@OUTPUT@']
shim_programs = []
foreach machine, tools : shim_tools
  compile = generator(find_program('env'),
    output: '@BASENAME@.o',
    depfile: '@BASENAME@.d',
    arguments: tools[0] + shim_compile_args + ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
  with_symbols = custom_target(
    input: compile.process(shim_sources, shim_borrowed_sources,
                           preserve_path_from: meson.project_source_root()),
    output: machine + '.debug',
    depfile: machine + '.d', # names the libraries, so that an upgrade of one links it anew
    command: [tools[0], '@INPUT@', shim_link_args, '-Wl,--dependency-file=@DEPFILE@',
              '-o', '@OUTPUT@'])
  shim_programs += custom_target(
    input: with_symbols, output: machine, command: [tools[1], '@INPUT@', '-o', '@OUTPUT@'])
endforeach

shim_table = custom_target(
  input: shim_programs, output: 'programs.c', command: [embed, '@INPUT@'])
shim = declare_dependency(link_with: static_library('shim', shim_table, dependencies: base))

if cmocka.found()
  # Linked dynamically, as the sanitizers require, so it runs only in a task that has the host's root.
  sanitized_shim = executable(host_machine.cpu_family() + '.sanitized', shim_sources,
    dependencies: [home, copy, dependency('libarchive')],
    # An upload takes at most 3 MiB.
    link_args: ['-Wl,--compress-debug-sections=zlib,-z,pack-relative-relocs'])
  sanitized_shim_table = custom_target(
    input: sanitized_shim, output: 'sanitized_programs.c', command: [embed, '@INPUT@'])
endif
