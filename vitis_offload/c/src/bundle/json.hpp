// Checked reading of JSON, which TVM's runtime parses. Anything amiss throws std::invalid_argument.
#pragma once

#include <tvm/ffi/extra/json.h>

#include <cmath>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace offload {

class Json {
 public:
  static Json parse(const std::string& text) {
    check_depth(text);
    tvm::ffi::String problem;
    tvm::ffi::Any value = tvm::ffi::json::Parse(text, &problem);
    if (!problem.empty()) throw std::invalid_argument(problem);
    return Json(value, "");
  }

  // A key that is absent reads as null.
  Json operator[](const char* key) const {
    auto found = as<tvm::ffi::json::Object>("an object").Get(tvm::ffi::String(key));
    return Json(found ? *found : tvm::ffi::Any(), path_ + "/" + key);
  }
  explicit operator bool() const { return value_ != nullptr; }

  std::vector<Json> items() const {
    std::vector<Json> found;
    for (auto item : as<tvm::ffi::json::Array>("a list")) found.push_back(Json(item, path_));
    return found;
  }
  std::vector<std::pair<std::string, Json>> entries() const {
    std::vector<std::pair<std::string, Json>> found;
    for (auto [key, item] : as<tvm::ffi::json::Object>("an object")) {
      found.emplace_back(Json(key, path_).text(), Json(item, path_));
    }
    return found;
  }
  template <typename Read>
  auto each(Read read) const {
    std::vector<std::invoke_result_t<Read, const Json&>> found;
    for (const Json& item : items()) found.push_back(std::invoke(read, item));
    return found;
  }

  std::string text() const { return as<tvm::ffi::String>("a text"); }
  bool flag() const { return as<bool>("true or false"); }
  double number() const {
    double number = as<double>("a number");
    require(std::isfinite(number), "finite");
    return number;
  }
  int64_t whole(int64_t least = 0, int64_t most = INT32_MAX) const {
    int64_t number = as<int64_t>("a whole number");
    require(least <= number && number <= most, "from " + std::to_string(least) + " to " + std::to_string(most));
    return number;
  }

  void require(bool holds, const std::string& what) const {
    if (!holds) throw std::invalid_argument((path_.empty() ? "it" : path_) + " should be " + what);
  }

 private:
  Json(tvm::ffi::Any value, std::string path) : value_(std::move(value)), path_(std::move(path)) {}

  template <typename Type>
  Type as(const char* what) const {
    auto typed = value_.try_cast<Type>();
    require(typed.has_value(), what);
    return *typed;
  }

  // The parser recurses without a limit.
  static void check_depth(const std::string& text) {
    int depth = 0;
    bool quoted = false;
    for (size_t at = 0; at < text.size(); at++) {
      char letter = text[at];
      if (letter == '\\') at++;
      if (letter == '"') quoted = !quoted;
      if (!quoted) depth += (letter == '[' || letter == '{') - (letter == ']' || letter == '}');
      if (depth > 200) throw std::invalid_argument("it nests too deeply");
    }
  }

  tvm::ffi::Any value_;
  std::string path_;
};

}  // namespace offload
