#include "servers/loopback_server.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <list>

#include "base/file.h"
#include "store/settings.h"
#include "store/url.h"

namespace pulsepack::test {
namespace {

constexpr std::size_t kWirePiece = 32 * kKiB;

class Connection {
 public:
  // `pace` gives the wait before a number of bytes may move.
  Connection(int socket, std::function<std::chrono::milliseconds(std::size_t)> pace)
      : socket_(socket), pace_(std::move(pace)) {
    const int on = 1;
    ::setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  }
  Connection(const Connection&) = delete;
  ~Connection() { ::close(socket_); }

  std::optional<Request> read_request() {
    std::string line;
    if (!read_line(line)) return std::nullopt;
    Request request{.method = line.substr(0, line.find(' '))};
    const std::string target = line.substr(line.find(' ') + 1, line.rfind(' ') - line.find(' ') - 1);
    // A request to a proxy holds the whole URL.
    const Url url = Url::parse(target.starts_with('/') ? "http://host" + target : target).value_or(Url{});
    request.path = url.path;
    request.query = url.query;
    while (read_line(line) && !line.empty()) {
      request.headers[lower_case(line.substr(0, line.find(':')))] = trimmed(line.substr(line.find(':') + 1));
    }
    if (request.headers.contains("expect")) send("HTTP/1.1 100 Continue\r\n\r\n");
    const std::uint64_t size = parse_decimal(request.header("content-length")).value_or(0);
    while (unread_.size() < size) {
      const std::size_t before = unread_.size();
      if (!receive() || !pause(pace_(unread_.size() - before))) return std::nullopt;
    }
    request.body = unread_.substr(0, size);
    unread_.erase(0, size);
    return request;
  }

  // False if the connection is of no further use.
  bool write_reply(Reply reply, bool is_head) {
    using Ending = Reply::Ending;
    if (reply.ending == Ending::reset) {
      const linger at_once{.l_onoff = 1, .l_linger = 0};
      ::setsockopt(socket_, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
      return false;
    }
    if (reply.ending != Ending::unframed)
      reply.headers.emplace("content-length", std::to_string(reply.body.size()));
    std::string head = fmt::format("HTTP/1.1 {} Status\r\n", reply.status);
    for (const auto& [name, value] : reply.headers) head += fmt::format("{}: {}\r\n", name, value);
    std::string_view body = is_head ? std::string_view() : reply.body;
    const bool breaks_off = reply.ending == Ending::cut || reply.ending == Ending::stall;
    if (!(breaks_off && body.empty()) && !send(head + "\r\n")) return false;
    if (breaks_off) body = body.substr(0, body.size() / 2);
    for (std::size_t done = 0; done < body.size(); done += kWirePiece) {
      const std::string_view piece = body.substr(done, kWirePiece);
      if (!pause(pace_(piece.size())) || !send(piece)) return false;
    }
    if (reply.ending == Ending::stall) pause(std::chrono::hours(1));
    return reply.ending == Ending::whole;
  }

 private:
  // False if the peer leaves, or the server stops, meanwhile.
  bool pause(std::chrono::milliseconds duration) const {
    pollfd waiting{.fd = socket_, .events = POLLRDHUP};
    return duration.count() == 0 || ::poll(&waiting, 1, static_cast<int>(duration.count())) <= 0;
  }

  bool receive() {
    std::array<char, kWirePiece> piece{};
    const ssize_t count = ::recv(socket_, piece.data(), piece.size(), 0);
    if (count > 0) unread_.append(piece.data(), count);
    return count > 0;
  }

  bool read_line(std::string& line) {
    while (unread_.find("\r\n") == std::string::npos) {
      if (!receive()) return false;
    }
    line = unread_.substr(0, unread_.find("\r\n"));
    unread_.erase(0, line.size() + 2);
    return true;
  }

  bool send(std::string_view text) const {
    return ::send(socket_, text.data(), text.size(), MSG_NOSIGNAL) == static_cast<ssize_t>(text.size());
  }

  int socket_;
  std::function<std::chrono::milliseconds(std::size_t)> pace_;
  std::string unread_;
};

}  // namespace

LoopbackServer::LoopbackServer(Handler handler)
    : handler_(std::move(handler)), listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(listener_, generic, size) != 0 || ::listen(listener_, SOMAXCONN) != 0 ||
      ::getsockname(listener_, generic, &size) != 0) {
    fail_io("listen on", "127.0.0.1");
  }
  endpoint_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  acceptor_ = std::jthread([this](const std::stop_token& stop) { accept_connections(stop); });
}

LoopbackServer::~LoopbackServer() {
  acceptor_.request_stop();
  acceptor_.join();
  ::close(listener_);
}

void LoopbackServer::throttle(std::uint64_t bytes_per_second) {
  const std::scoped_lock lock(mutex_);
  link_ = std::make_shared<RateLimiter>(bytes_per_second);
}

void LoopbackServer::accept_connections(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { ::shutdown(listener_, SHUT_RDWR); });
  std::list<Worker> workers;
  while (!stop.stop_requested()) {
    const int socket = ::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
    if (socket < 0) continue;
    ++accepted_;
    workers.remove_if([](const Worker& worker) { return worker.done.load(); });
    Worker& worker = workers.emplace_back();
    worker.thread = std::jthread([this, socket, stop, &worker] {
      serve(socket, stop);
      worker.done = true;
    });
  }
}

void LoopbackServer::serve(int socket, const std::stop_token& stop) {
  Connection connection(socket, [this](std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    return link_->reserve(bytes);
  });
  const std::stop_callback wake(stop, [socket] { ::shutdown(socket, SHUT_RDWR); });
  while (auto request = connection.read_request()) {
    const bool is_head = request->method == "HEAD";
    if (!connection.write_reply(handler_(std::move(*request)), is_head)) break;
  }
}

}  // namespace pulsepack::test
