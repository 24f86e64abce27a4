#include "store/curl_exchange.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <system_error>

#include "base/fail.h"
#include "base/process.h"
#include "base/runtime.h"
#include "base/text.h"
#include "store/settings.h"
#include "store/url.h"

namespace pulsepack {
namespace {

constexpr std::size_t kMaxHeaderBytes = 256 * kKiB;
constexpr long kTransferBufferSize = 256 * kKiB;
// Asking first costs a round trip, and saves sending a large body that will be refused.
constexpr std::size_t kAskBeforeSending = 4 * kMiB;

curl_socket_t open_connection(void* /*unused*/, curlsocktype /*purpose*/, curl_sockaddr* address) {
  const int socket = open_private_socket(address->family, address->socktype, address->protocol);
  // Keeps the kernel from hiding megabytes of a slow upload, which would look like a stall while they drain.
  constexpr int kUnsent = 512 * kKiB;
  if (socket >= 0) ::setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kUnsent, sizeof(kUnsent));
  return socket;
}

int close_connection(void* /*unused*/, curl_socket_t socket) { return close_private_socket(socket); }

class CurlExchange {
 public:
  CurlExchange(CurlHandles& handles, const HttpRequest& request, const NetworkOptions& network,
               const Runtime& runtime, RateLimiter& limiter)
      : multi_(handles.multi.get()),
        easy_(handles.easy.get()),
        request_(request),
        network_(network),
        runtime_(runtime),
        limiter_(limiter) {}
  CurlExchange(const CurlExchange&) = delete;

  ~CurlExchange() {
    curl_multi_remove_handle(multi_, easy_);
    curl_easy_reset(easy_);
    curl_slist_free_all(header_lines_);
  }

  HttpResponse run() {
    set_connection_options();
    set_request_options();
    const CURLcode result = drive();
    if (thrown_) std::rethrow_exception(thrown_);
    if (result != CURLE_OK && !ended_early_ && response_.fault.empty()) response_.fault = explain(result);
    if (const char* target = info<char*>(CURLINFO_REDIRECT_URL)) response_.redirect_url = target;
    response_.retry_after = std::chrono::seconds(info<curl_off_t>(CURLINFO_RETRY_AFTER));
    response_.is_framed = response_.headers.contains("content-length") ||
                          response_.headers.contains("transfer-encoding") ||
                          info<long>(CURLINFO_HTTP_VERSION) >= CURL_HTTP_VERSION_2_0;
    return std::move(response_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(easy_, option, value);
  }

  template <typename Value>
  Value info(CURLINFO what) const {
    Value value{};
    curl_easy_getinfo(easy_, what, &value);
    return value;
  }

  // No exception may cross libcurl. Time inside a callback is not the peer's, so it never counts as a stall.
  template <auto Method, std::size_t Failure>
  static std::size_t callback(char* data, std::size_t /*one*/, std::size_t size, void* context) {
    auto& self = *static_cast<CurlExchange*>(context);
    try {
      const std::size_t result = (self.*Method)({reinterpret_cast<std::uint8_t*>(data), size});
      self.last_activity_ = Clock::now();
      return result;
    } catch (...) {
      self.thrown_ = std::current_exception();
      return Failure;
    }
  }

  // libcurl sends a request again by itself when a kept connection turns out to be dead.
  static int rewind_body(void* context, curl_off_t offset, int /*origin*/) {
    static_cast<CurlExchange*>(context)->sent_ = offset;
    return CURL_SEEKFUNC_OK;
  }

  void set_connection_options() {
    set(CURLOPT_ERRORBUFFER, error_text_.data());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_OPENSOCKETFUNCTION, &open_connection);
    set(CURLOPT_CLOSESOCKETFUNCTION, &close_connection);
    set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_2TLS));
    set(CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
    set(CURLOPT_TCP_KEEPALIVE, 1L);
    set(CURLOPT_BUFFERSIZE, kTransferBufferSize);
    set(CURLOPT_UPLOAD_BUFFERSIZE, kTransferBufferSize);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (!network_.proxy.empty()) set(CURLOPT_PROXY, network_.proxy.c_str());
    if (request_.bypasses_proxy) set(CURLOPT_PROXY, "");
    if (!network_.ca_bundle.empty()) {
      set(CURLOPT_CAINFO, network_.ca_bundle.c_str());
      set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    }
  }

  void set_request_options() {
    set(CURLOPT_URL, request_.url.c_str());
    set(CURLOPT_PATH_AS_IS, 1L);
    set(CURLOPT_USERAGENT, "pulsepack");
    set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    set(CURLOPT_HEADERFUNCTION, &callback<&CurlExchange::take_header, 0>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &callback<&CurlExchange::take_body, 0>);
    set(CURLOPT_WRITEDATA, this);
    if (request_.method == "HEAD") set(CURLOPT_NOBODY, 1L);
    if (request_.method == "PUT" || request_.method == "POST") {
      set(CURLOPT_UPLOAD, 1L);
      set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request_.body.size()));
      set(CURLOPT_READFUNCTION, &callback<&CurlExchange::give_body, CURL_READFUNC_ABORT>);
      set(CURLOPT_READDATA, this);
      set(CURLOPT_SEEKFUNCTION, &rewind_body);
      set(CURLOPT_SEEKDATA, this);
      add_header("expect", request_.body.size() >= kAskBeforeSending ? "100-continue" : "");
    }
    add_header("accept-encoding", "identity");
    for (const auto& [name, value] : request_.headers) add_header(name, value);
    set(CURLOPT_HTTPHEADER, header_lines_);
  }

  void add_header(const std::string& name, const std::string& value) {
    if (std::ranges::any_of(value, [](unsigned char c) { return c < 0x20 || c == 0x7F; })) {
      fail(ErrorClass::usage, "the value for the {} header holds a control character; check the credentials",
           name);
    }
    curl_slist* longer = curl_slist_append(header_lines_, fmt::format("{}: {}", name, value).c_str());
    if (longer == nullptr) throw std::bad_alloc();
    header_lines_ = longer;
  }

  CURLcode drive() {
    const std::stop_callback wake(runtime_.stop, [this] { curl_multi_wakeup(multi_); });
    if (curl_multi_add_handle(multi_, easy_) != CURLM_OK) return CURLE_FAILED_INIT;
    last_activity_ = Clock::now();
    while (true) {
      int count = 0;
      if (curl_multi_perform(multi_, &count) != CURLM_OK) return CURLE_FAILED_INIT;
      if (const CURLMsg* done = curl_multi_info_read(multi_, &count)) return done->data.result;
      throw_if_cancelled(runtime_);
      const auto quiet = std::chrono::floor<std::chrono::milliseconds>(Clock::now() - last_activity_);
      if (quiet >= network_.stall_timeout) {
        response_.fault = fmt::format("the transfer stalled for {} ms", network_.stall_timeout.count());
        return CURLE_OPERATION_TIMEDOUT;
      }
      const auto wait = std::min<std::int64_t>((network_.stall_timeout - quiet).count(), 1000);
      curl_multi_poll(multi_, nullptr, 0, static_cast<int>(wait), nullptr);
    }
  }

  std::size_t take_header(MutableByteView bytes) {
    header_bytes_ += bytes.size();
    if (header_bytes_ > kMaxHeaderBytes) {
      fail(ErrorClass::limit, "the server sent more than {} bytes of headers", kMaxHeaderBytes);
    }
    const std::string_view line = text_of(bytes);
    if (line.starts_with("HTTP/")) {
      response_.headers.clear();
      response_.status = static_cast<int>(parse_decimal(line.substr(line.find(' ') + 1, 3)).value_or(0));
    } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      response_.headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
    }
    return bytes.size();
  }

  std::size_t take_body(MutableByteView piece) {
    pace(piece.size());
    if (request_.receiver && response_.succeeded()) {
      ended_early_ = !request_.receiver(response_, piece);
    } else {
      const std::size_t room = request_.max_body - response_.body.size();
      append(response_.body, piece.first(std::min(room, piece.size())));
      ended_early_ = response_.body_truncated = piece.size() > room;
    }
    return ended_early_ ? 0 : piece.size();
  }

  std::size_t give_body(MutableByteView out) {
    // Under a low rate limit, the pause before a full buffer would outlast the server's patience.
    if (network_.max_bytes_per_second != 0) out = out.first(std::min<std::size_t>(out.size(), 16 * kKiB));
    const ByteView piece = request_.body.subspan(sent_, std::min(out.size(), request_.body.size() - sent_));
    pace(piece.size());
    std::ranges::copy(piece, out.begin());
    sent_ += piece.size();
    return piece.size();
  }

  void pace(std::size_t bytes) {
    throw_if_cancelled(runtime_);
    if (const auto wait = limiter_.reserve(bytes); wait.count() > 0) sleep_for(runtime_, wait);
  }

  // libcurl's own text can quote a URL with its password, so only that about certificates is passed on.
  std::string explain(CURLcode result) const {
    if (info<long>(CURLINFO_HTTP_CONNECTCODE) == 407) {
      fail(ErrorClass::denied, "the proxy refused the request (HTTP 407); check its user name and password");
    }
    switch (result) {
      case CURLE_PEER_FAILED_VERIFICATION:
        fail(ErrorClass::unavailable,
             "the server's TLS certificate cannot be verified ({}); for a private authority, give its CA "
             "bundle",
             escape(error_text_.data()));
      case CURLE_SSL_CACERT_BADFILE:
        fail(ErrorClass::usage, "cannot load the CA bundle {}: it must be a readable PEM file",
             quote(network_.ca_bundle));
      case CURLE_URL_MALFORMAT:
        fail(ErrorClass::usage, "the URL of the store or of its proxy is not valid");
      default:
        break;
    }
    const auto cause = static_cast<int>(info<long>(CURLINFO_OS_ERRNO));
    const std::string text = curl_easy_strerror(result);
    return cause == 0 ? text : fmt::format("{}: {}", text, std::generic_category().message(cause));
  }

  CURLM* multi_;
  CURL* easy_;
  const HttpRequest& request_;
  const NetworkOptions& network_;
  const Runtime& runtime_;
  RateLimiter& limiter_;

  curl_slist* header_lines_ = nullptr;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  HttpResponse response_;
  std::size_t sent_ = 0;
  std::size_t header_bytes_ = 0;
  bool ended_early_ = false;
  Clock::time_point last_activity_;
  std::exception_ptr thrown_;
};

}  // namespace

CurlHandles::CurlHandles() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) fail(ErrorClass::io, "libcurl cannot start: {}", curl_easy_strerror(started));
  multi.reset(curl_multi_init());
  easy.reset(curl_easy_init());
  if (!multi || !easy) throw std::bad_alloc();
}

HttpResponse curl_exchange(CurlHandles& handles, const HttpRequest& request, const NetworkOptions& network,
                           const Runtime& runtime, RateLimiter& limiter) {
  return CurlExchange(handles, request, network, runtime, limiter).run();
}

}  // namespace pulsepack
