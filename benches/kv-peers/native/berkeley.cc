// Berkeley DB's transactional store, which processes share through one environment.
//
// The cache holds what the other stores' caches do. Log files are zeroed ahead, so that a commit's
// sync touches no metadata, and reads that precede a write take its lock at once. Deferred puts use
// DB_TXN_NOSYNC. It takes checkpoints only between turns, where they are not timed.
#include <db.h>

#include <cstdio>
#include <cstring>
#include <memory>

#include "peer.h"

namespace {

Outcome outcome(int code) {
    switch (code) {
    case 0: return Outcome::Done;
    case DB_NOTFOUND: return Outcome::Missing;
    case DB_LOCK_DEADLOCK: return Outcome::Conflict;
    }
    std::fprintf(stderr, "Berkeley DB: %s\n", db_strerror(code));
    return Outcome::Failed;
}

DBT item(const char *bytes, size_t size) {
    DBT item{};
    item.data = const_cast<char *>(bytes);
    item.size = item.ulen = size;
    item.flags = DB_DBT_USERMEM;
    return item;
}

struct Berkeley : Peer {
    DB_ENV *env = nullptr;
    DB *db = nullptr;
    DB_TXN *txn = nullptr;

    int open(const char *dir, Setup setup) {
        // Enough for a transaction that locks every page of ten million keys.
        constexpr uint32_t LOCKS = 1 << 20;
        // Recovery makes the shared regions anew, which is how the cache changes its size.
        uint32_t flags = DB_CREATE | DB_INIT_LOCK | DB_INIT_LOG | DB_INIT_MPOOL | DB_INIT_TXN |
                         (setup.is_first ? DB_RECOVER : 0);
        int code;
        (code = db_env_create(&env, 0)) ||
            (code = env->set_cachesize(env, setup.cache_bytes >> 30, setup.cache_bytes & ((1 << 30) - 1), 1)) ||
            (code = env->set_lg_bsize(env, 4 << 20)) || (code = env->set_lg_max(env, 32 << 20)) ||
            (code = env->log_set_config(env, DB_LOG_ZERO | DB_LOG_AUTO_REMOVE, 1)) ||
            (code = env->set_lk_max_locks(env, LOCKS)) || (code = env->set_lk_max_objects(env, LOCKS)) ||
            (code = env->set_lk_detect(env, DB_LOCK_DEFAULT)) ||
            (code = env->set_flags(env, DB_TXN_NOSYNC, !setup.durable)) ||
            (code = env->open(env, dir, flags, 0)) || (code = db_create(&db, env, 0)) ||
            (code = db->open(db, nullptr, "data.db", nullptr, DB_BTREE, DB_CREATE | DB_AUTO_COMMIT, 0));
        return code;
    }

    ~Berkeley() override {
        if (db) db->close(db, DB_NOSYNC);
        if (env) env->close(env, 0);
    }

    Outcome begin() override { return outcome(env->txn_begin(env, nullptr, &txn, 0)); }

    Outcome end(bool commit) override {
        int code = commit ? txn->commit(txn, 0) : txn->abort(txn);
        txn = nullptr;
        return outcome(code);
    }

    Outcome read(const char *key, char *value, uint32_t flags) {
        DBT key_item = item(key, KEY_BYTES), value_item = item(value, VALUE_BYTES);
        return outcome(db->get(db, txn, &key_item, &value_item, flags));
    }

    Outcome get_for_update(const char *key, char *value) override { return read(key, value, DB_RMW); }

    Outcome put(const char *key, const char *value) override {
        DBT key_item = item(key, KEY_BYTES), value_item = item(value, VALUE_BYTES);
        return outcome(db->put(db, txn, &key_item, &value_item, 0));
    }

    // With no transaction, which spares it their locks: nobody writes meanwhile.
    Outcome get(const char *keys, size_t count, bool, Visit visit, void *context) override {
        char value[VALUE_BYTES];
        for (size_t index = 0; index < count; index++) {
            if (Outcome found = read(keys + index * KEY_BYTES, value, 0); found != Outcome::Done) return found;
            visit(context, value);
        }
        return Outcome::Done;
    }

    Outcome walk(const char *from, bool writes, Visit visit, void *context) {
        char key[KEY_BYTES], value[VALUE_BYTES];
        std::memcpy(key, from, KEY_BYTES);
        DBT key_item = item(key, KEY_BYTES), value_item = item(value, VALUE_BYTES);
        DBC *cursor;
        int code = db->cursor(db, txn, &cursor, DB_CURSOR_BULK);
        if (code) return outcome(code);
        for (uint32_t step = DB_SET_RANGE; code == 0; step = DB_NEXT) {
            code = cursor->get(cursor, &key_item, &value_item, step | (writes ? DB_RMW : 0));
            if (code || !visit(context, value)) break;
            if (writes) code = cursor->put(cursor, &key_item, &value_item, DB_CURRENT);
        }
        cursor->close(cursor);
        return outcome(code == DB_NOTFOUND ? 0 : code);
    }

    Outcome scan(const char *from, Visit visit, void *context) override { return walk(from, false, visit, context); }

    Outcome rewrite(Visit visit, void *context) override {
        const char first[KEY_BYTES] = {};
        return walk(first, true, visit, context);
    }

    Outcome sync() override { return outcome(env->txn_checkpoint(env, 0, 0, 0)); }
};

} // namespace

extern "C" Peer *berkeley_open(const char *dir, Setup setup) {
    auto peer = std::make_unique<Berkeley>();
    return outcome(peer->open(dir, setup)) == Outcome::Done ? peer.release() : nullptr;
}
