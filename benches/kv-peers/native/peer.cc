// The methods of Peer as C functions.
#include "peer.h"

extern "C" {
void peer_close(Peer *peer) { delete peer; }
Outcome peer_begin(Peer *peer) { return peer->begin(); }
Outcome peer_get_for_update(Peer *peer, const char *key, char *value) { return peer->get_for_update(key, value); }
Outcome peer_put(Peer *peer, const char *key, const char *value) { return peer->put(key, value); }
Outcome peer_rewrite(Peer *peer, Visit visit, void *context) { return peer->rewrite(visit, context); }
Outcome peer_end(Peer *peer, bool commit) { return peer->end(commit); }
Outcome peer_get(Peer *peer, const char *keys, size_t count, bool at_once, Visit visit, void *context) {
    return peer->get(keys, count, at_once, visit, context);
}
Outcome peer_scan(Peer *peer, const char *from, Visit visit, void *context) { return peer->scan(from, visit, context); }
Outcome peer_sync(Peer *peer) { return peer->sync(); }
}
