// Serves a Service over HTTP. One thread handles all connections, and never blocks on a client or on the engine.
#pragma once

#include <functional>

#include "server/listener.h"
#include "server/options.h"
#include "service/service.h"

namespace brinco::server {

// Serves until SIGTERM or SIGINT, and then until the requests in progress have their answers, Limits::drain_seconds
// have passed or a second signal comes. `on_ready` is called once clients can connect and signals are caught.
void serve(Listener& listener, service::Service& service, const ServerOptions& options,
           const std::function<void()>& on_ready);

}  // namespace brinco::server
