#include "terminal.h"

namespace opscope::command {

int completion(CommandLine& line) {
  constexpr std::string_view kForBash = "complete -o default -C 'opscope --complete' opscope\n";
  const std::vector<std::string> scripts{
      std::string(kForBash),
      strf("autoload -Uz compinit bashcompinit && compinit && bashcompinit && {}", kForBash),
      "complete -c opscope -a '(COMP_LINE=(commandline -cp) opscope --complete)'\n"};
  std::string script;
  line.choice("SHELL", {"bash", "zsh", "fish"}, "Add the line to its start-up file",
              [&](int index) { script = scripts[index]; });
  line.parse();
  if (script.empty()) throw invalid("expected a shell: bash, zsh or fish");
  print(script);
  return 0;
}

std::vector<std::string> words_to_complete() {
  const char* given = std::getenv("COMP_LINE");
  const char* point = std::getenv("COMP_POINT");
  std::string_view text = given ? given : "";
  text = text.substr(0, number_in<std::size_t>(point ? point : "").value_or(text.size()));
  std::vector<std::string> words;
  for (const std::string_view word : split(text, ' ')) {
    if (!word.empty()) words.emplace_back(word);
  }
  if (text.ends_with(' ')) words.emplace_back();
  if (!words.empty()) words.erase(words.begin());
  return words;
}

}  // namespace opscope::command
