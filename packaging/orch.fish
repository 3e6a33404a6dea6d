# Completion for fish. The words come from the program itself: see cli/core/complete.h.
function __orch_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l plain (string unescape -- "$typed")
    set -l program (string replace --regex '^~/' "$HOME/" -- $words[1])
    $program complete $words[2..] "$plain" 2>/dev/null
    if test $status = 3
        # fish offers files for a command that it knows nothing of, also after -flag=.
        complete --do-complete "__orch_takes_files $typed"
    end
end
complete --command orch --no-files --arguments '(__orch_complete)'
