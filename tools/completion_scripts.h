// The shells' side of completion. Each script asks one generated function for the lines of a topic. A line is a word,
// and may go on with a tab and its help. COMMAND is a path, such as / or /data/pack/.
//
//   commandsCOMMAND  its subcommands             open        the commands that take files and KEY=VALUE
//   flagsCOMMAND     its flags                   keys        each KEY=
//   valuedCOMMAND    those that take a value     values/KEY  the key's choices
//   operandsCOMMAND  choices of a first operand  paths       the keys and flags whose value is a path
#pragma once

#include <array>
#include <string_view>

namespace keel::tools {

struct CompletionScript {
  std::string_view shell;
  /// Formats a topic and its lines.
  std::string_view topic_case;
  /// @NAME@ stands for the program, and @TOPICS@ for the cases.
  std::string_view text;
};

inline constexpr std::string_view kBashCompletion = R"sh(# Written by `@NAME@ completion bash`.
_@NAME@_topic() {
  case $1 in
@TOPICS@
  esac
}

_@NAME@_has() {
  local line
  while IFS= read -r line; do
    [[ ${line%%$'\t'*} != "$2" ]] || return 0
  done <<<"$(_@NAME@_topic "$1")"
  return 1
}

_@NAME@_offer() {
  local line
  while IFS= read -r line; do
    line=${line%%$'\t'*}
    [[ -z $line || $line != "$current"* ]] || COMPREPLY+=("$line")
  done <<<"$(_@NAME@_topic "$1")"
}

_@NAME@_files() {
  local file start
  IFS= read start <<<"${current#[\"\']}"  # without the backslashes of an escaped name
  while IFS= read -r file; do
    [[ -n $file ]] || continue
    COMPREPLY+=("$file")
    compopt -o filenames 2>/dev/null
  done <<<"$(compgen -f -- "$start")"
}

_@NAME@() {
  local line=${COMP_LINE:0:COMP_POINT} words word current='' command=/ operands=0 owner=''
  # COMP_WORDS is cut at each equals sign. The x keeps a last word that is empty.
  read -a words <<<"${line}x"
  current=${words[${#words[@]} - 1]%x}
  for word in "${words[@]:1:${#words[@]}-2}"; do
    if [[ -n $owner ]]; then
      owner=''
    elif _@NAME@_has "valued$command" "$word"; then
      owner=$word
    elif _@NAME@_has "commands$command" "$word"; then
      command=$command$word/
    elif [[ $word != -* ]]; then
      operands=1
    fi
  done
  if [[ -z $owner && $current == *=* && $2 != *=* ]]; then owner=${current%%=*}; fi
  current=$2
  COMPREPLY=()

  if [[ -n $owner ]]; then
    _@NAME@_offer "values/$owner"
    if _@NAME@_has paths "$owner"; then _@NAME@_files; fi
  elif [[ $current == -* ]]; then
    _@NAME@_offer "flags$command"
  else
    _@NAME@_offer "commands$command"
    ((operands)) || _@NAME@_offer "operands$command"
    if _@NAME@_has open "$command"; then
      if [[ -n $current ]] || ((operands)); then _@NAME@_offer keys; fi
      _@NAME@_files
    fi
    [[ ${#COMPREPLY[@]} != 1 || ${COMPREPLY[0]} != *= ]] || compopt -o nospace 2>/dev/null
  fi
  return 0
}
complete -F _@NAME@ @NAME@
)sh";

inline constexpr std::string_view kZshCompletion = R"sh(#compdef @NAME@
# Written by `@NAME@ completion zsh`.
_@NAME@_topic() {
  case $1 in
@TOPICS@
  esac
}

_@NAME@_has() {
  local -a lines=(${(f)"$(_@NAME@_topic $1)"})
  lines=(${lines%%$'\t'*})
  (( ${lines[(Ie)$2]} ))
}

_@NAME@_offer() {
  local -a lines=(${(f)"$(_@NAME@_topic $1)"})
  lines=(${lines/$'\t'/:})
  _describe -t ${1%%/*} ${1%%/*} lines "${@:2}"
}

_@NAME@() {
  local word command=/ operands=0 owner='' before=$compstate[nmatches]
  for word in "${(@)words[2,CURRENT-1]}"; do
    if [[ -n $owner ]]; then
      owner=''
    elif _@NAME@_has valued$command $word; then
      owner=$word
    elif _@NAME@_has commands$command $word; then
      command=$command$word/
    elif [[ $word != -* ]]; then
      operands=1
    fi
  done
  if [[ -z $owner && $PREFIX == *=* ]]; then
    owner=${PREFIX%%=*}
    compset -P 1 '*='
  fi

  if [[ -n $owner ]]; then
    _@NAME@_offer values/$owner
    _@NAME@_has paths $owner && _files
  elif [[ $PREFIX == -* ]]; then
    _@NAME@_offer flags$command
  else
    _@NAME@_offer commands$command
    (( operands )) || _@NAME@_offer operands$command
    if _@NAME@_has open $command; then
      if [[ -n $PREFIX ]] || (( operands )); then _@NAME@_offer keys -S ''; fi
      _files
    fi
  fi
  (( compstate[nmatches] > before ))
}

if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _@NAME@ "$@"; else compdef _@NAME@ @NAME@; fi
)sh";

inline constexpr std::string_view kFishCompletion = R"sh(# Written by `@NAME@ completion fish`.
function __@NAME@_topic
  switch $argv[1]
@TOPICS@
  end
end

function __@NAME@_has
  contains -- $argv[2] (__@NAME@_topic $argv[1] | string replace -r '\t.*' '')
end

# Fish completes a command that it does not know with files, after an equals sign too.
function __@NAME@_files
  complete --do-complete "__@NAME@_unknown $argv[1]"
end

function __@NAME@
  set -l current (commandline --current-token --cut-at-cursor)
  set -l command /
  set -l operands
  set -l owner
  for word in (commandline --current-process --tokenize --cut-at-cursor)[2..-1]
    if set -q owner[1]
      set owner
    else if __@NAME@_has valued$command $word
      set owner $word
    else if __@NAME@_has commands$command $word
      set command $command$word/
    else if not string match -q -- '-*' $word
      set operands yes
    end
  end
  set -l start ''
  if not set -q owner[1]; and string match -q -- '*=*' "$current"
    set owner (string split -- = $current)[1]
    set start $owner=
  end

  if set -q owner[1]
    string join \n -- $start(__@NAME@_topic values/$owner)
    __@NAME@_has paths $owner; and __@NAME@_files "$current"
  else if string match -q -- '-*' "$current"
    __@NAME@_topic flags$command
  else
    __@NAME@_topic commands$command
    set -q operands[1]; or __@NAME@_topic operands$command
    if __@NAME@_has open $command
      # Fish would also match the typed letters against a key's description.
      set -l in_name '^[^\t]*'(string escape --style=regex -- "$current")'.*'
      test -n "$current$operands"; and __@NAME@_topic keys | string match -r -- "$in_name"
      __@NAME@_files "$current"
    end
  end
end
complete --command @NAME@ --no-files --arguments '(__@NAME@)'
)sh";

inline constexpr std::string_view kBourneCase = "    {}) printf '%s\\n' {} ;;\n";

inline constexpr std::array kCompletionScripts{
    CompletionScript{.shell = "bash", .topic_case = kBourneCase, .text = kBashCompletion},
    CompletionScript{.shell = "zsh", .topic_case = kBourneCase, .text = kZshCompletion},
    CompletionScript{.shell = "fish", .topic_case = "    case {}\n      printf '%s\\n' {}\n", .text = kFishCompletion},
};

}  // namespace keel::tools
