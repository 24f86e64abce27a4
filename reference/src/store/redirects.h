// Which redirects may be followed.
#pragma once

#include "base/fail.h"
#include "base/text.h"
#include "store/url.h"

namespace pulsepack {

inline constexpr unsigned kMaxRedirects = 10;

// Throws `unavailable` unless it is an http(s) URL that is no less secure than `from`. `store` is for
// messages.
inline Url redirect_target(const Url& from, const std::string& text, const std::string& store) {
  const std::optional<Url> to = Url::parse(text);
  if (!to || !to->is_http())
    fail(ErrorClass::unavailable, "{} redirects to something other than an http(s) URL", quote(store));
  if (from.scheme == "https" && to->scheme != "https")
    fail(ErrorClass::unavailable, "{} redirects from https to plain http, which is not followed",
         quote(store));
  return *to;
}

// For a URL that a person or a server wrote, which may have unencoded punctuation.
inline std::string request_url_of(const Url& url) {
  return percent_encode(url.public_text() + (url.query.empty() ? "" : "?") + url.query, "!$%&'()*+,/:;=?@[]");
}

}  // namespace pulsepack
