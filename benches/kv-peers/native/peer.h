// One thread's connection to a peer that has no Rust of its own. src/native.rs calls it through peer.cc.
#pragma once

#include <cstddef>
#include <cstdint>

constexpr size_t KEY_BYTES = 16, VALUE_BYTES = 100;

// A failure's cause is printed where it happens.
enum class Outcome : int { Done, Missing, Conflict, Failed };

struct Setup {
    uint64_t cache_bytes;
    bool durable;
    uint8_t cache;
    bool is_first;
};

// Gets a copy of a value, which it may change. Returns whether to go on.
using Visit = bool (*)(void *context, char *value);

struct Peer {
    virtual ~Peer() = default;

    virtual Outcome begin() = 0;
    virtual Outcome get_for_update(const char *key, char *value) = 0;
    virtual Outcome put(const char *key, const char *value) = 0;
    // Stores each value again, as `visit` leaves it.
    virtual Outcome rewrite(Visit visit, void *context) = 0;
    virtual Outcome end(bool commit) = 0;

    // These are called outside a transaction.
    virtual Outcome get(const char *keys, size_t count, bool at_once, Visit visit, void *context) = 0;
    virtual Outcome scan(const char *from, Visit visit, void *context) = 0;
    virtual Outcome sync() = 0;
};
