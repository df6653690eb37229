#include "reports/page.h"

#include <map>

#include "runtime/text.h"

namespace opscope {

std::string html_page(const std::string& script, const std::string& json,
                      const std::string& graph) {
  static const std::map<std::string_view, std::string_view> files{
#include "page_files.inc"
  };
  // In JSON, < occurs only inside strings, where an escape keeps a name from ending the script.
  const auto escaped = [](const std::string& text) {
    std::string data;
    for (const char c : text)
      data += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
    return data;
  };
  const std::string viewer =
      graph.empty() ? ""
                    : strf(
                          "<script type=\"application/json\" id=\"drawing\">\n{}</script>\n"
                          "<script>\n\"use strict\";\n{}\n{}</script>\n",
                          escaped(graph), files.at("layout.js"), files.at("graph.js"));
  return strf(R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<title>opscope</title>
<style>
{}</style>
<body>
<noscript>This report is drawn by a script.</noscript>
<script type="application/json" id="report">
{}</script>
<script>
{}
{}</script>
{}</html>
)",
              files.at("style.css"), escaped(json), files.at("common.js"), files.at(script),
              viewer);
}

}  // namespace opscope
