// A verb declares its options here, and then parses. Only command_line.cc knows the parser.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace opscope::command {

/// Thrown once --help has been answered.
struct HelpShown {};

/// "4096", "1e6", "512MiB" or "2G". Every unit is a power of 1,024.
std::int64_t parse_amount(const std::string& text);

/// Throws if the file is an input or cannot be written, before any work is spent on it.
void reserve_output(const std::string& path);

class CommandLine {
 public:
  using Take = std::function<void(const std::string&)>;

  CommandLine(const std::string& verb, const std::string& help, std::vector<std::string> words);

  /// Options that came as one piece of text.
  CommandLine(const std::string& verb, const std::string& text);
  ~CommandLine();

  /// A whole command, for the end of the help.
  void example(const std::string& command);

  /// Has `parse` print what the last word could become, and throw HelpShown.
  void only_complete();

  /// The heading, in the help, of the options that follow.
  void group(const std::string& title);

  // A name without dashes is positional. `form` stands for the value in the help.
  void text(const char* name, const std::string& form, const std::string& help, const Take& take,
            bool required = false);
  void text(const char* name, const std::string& form, const std::string& help, std::string& value,
            bool required = false);
  void list(const char* name, const std::string& form, const std::string& help,
            std::vector<std::string>& values);
  void each(const char* name, const std::string& form, const std::string& help, const Take& take);
  void flag(const char* name, const std::string& help, bool& value, bool set_to = true);

  /// `take` gets the position of the choice.
  void choice(const char* name, const std::vector<std::string>& choices, const std::string& help,
              const std::function<void(int)>& take);

  /// The choices are in the order of the enumeration.
  template <class Enum>
  void enumeration(const char* name, const std::vector<std::string>& choices,
                   const std::string& help, Enum& value) {
    choice(name, choices, help, [&value](int index) { value = static_cast<Enum>(index); });
  }

  // Each is at least `least`.
  void number(const char* name, const std::string& help, int& value, int least);
  void number(const char* name, const std::string& help, std::optional<std::uint64_t>& value);
  void number(const char* name, const std::string& help, double& value);

  void size(const char* name, const std::string& help, std::int64_t& bytes);

  /// The content of a file, which must have some.
  void content(const char* name, const std::string& help, std::string& value);

  /// A file to write. Parsing claims it, so that the verb refuses to read it, and tries its folder.
  void output(const char* name, const std::string& help, std::string& path, bool required = false);

  /// "5" and "5%" are both 0.05.
  void percentage(const char* name, const std::string& help, double& share);

  /// Work for the end of `parse`, done in the order given.
  void then(std::function<void()> work);

  void parse();

  /// The options under this heading that were given.
  std::vector<std::string> given_in(const std::string& title) const;

 private:
  struct Parser;
  std::unique_ptr<Parser> parser_;
};

}  // namespace opscope::command
