// RocksDB's two kinds of transactions. One process has the database, and its threads share it.
//
// It has the options of RocksDB's basic tuning, a Bloom filter and a hash index in each block. Values
// are random, so nothing is compressed. Log files are recycled, so that a commit's sync touches no
// metadata. Deferred puts write the log without syncing it.
#include <rocksdb/cache.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/optimistic_transaction_db.h>
#include <rocksdb/utilities/transaction_db.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include "peer.h"

namespace {

using namespace rocksdb;

Outcome outcome(const Status &status) {
    if (status.ok()) return Outcome::Done;
    if (status.IsNotFound()) return Outcome::Missing;
    if (status.IsBusy() || status.IsTimedOut() || status.IsTryAgain()) return Outcome::Conflict;
    std::fprintf(stderr, "RocksDB: %s\n", status.ToString().c_str());
    return Outcome::Failed;
}

Options tuned(Setup setup) {
    BlockBasedTableOptions table;
    table.block_cache = NewLRUCache(setup.cache_bytes);
    table.filter_policy.reset(NewBloomFilterPolicy(10));
    table.data_block_index_type = BlockBasedTableOptions::kDataBlockBinaryAndHash;
    Options options;
    options.create_if_missing = true;
    options.table_factory.reset(NewBlockBasedTableFactory(table));
    options.compression = kNoCompression;
    options.level_compaction_dynamic_level_bytes = true;
    options.bytes_per_sync = 1 << 20;
    options.memtable_prefix_bloom_size_ratio = 0.02;
    options.memtable_whole_key_filtering = true;
    options.recycle_log_file_num = 4;
    // RocksDB 7 recycles logs in no other mode of recovery.
    options.wal_recovery_mode = WALRecoveryMode::kSkipAnyCorruptedRecords;
    return options;
}

// The database in `dir`, which stays open while any thread has it.
std::shared_ptr<DB> shared(const char *dir, Setup setup, bool optimistic) {
    static std::mutex mutex;
    static std::map<std::string, std::weak_ptr<DB>> open;
    std::lock_guard guard(mutex);
    if (auto db = open[dir].lock()) return db;
    OptimisticTransactionDB *validating = nullptr;
    TransactionDB *locking = nullptr;
    outcome(optimistic ? OptimisticTransactionDB::Open(tuned(setup), dir, &validating)
                       : TransactionDB::Open(tuned(setup), {}, dir, &locking));
    std::shared_ptr<DB> db(optimistic ? static_cast<DB *>(validating) : locking);
    open[dir] = db;
    return db;
}

bool visit_copy(const Slice &found, Visit visit, void *context, char *value) {
    std::memcpy(value, found.data(), VALUE_BYTES);
    return visit(context, value);
}

struct Rocks : Peer {
    std::shared_ptr<DB> db;
    bool optimistic;
    WriteOptions writing;
    // Kept between transactions, as RocksDB advises.
    std::unique_ptr<Transaction> txn;

    Outcome begin() override {
        txn.reset(optimistic
                      ? static_cast<OptimisticTransactionDB &>(*db).BeginTransaction(writing, {}, txn.release())
                      : static_cast<TransactionDB &>(*db).BeginTransaction(writing, {}, txn.release()));
        return Outcome::Done;
    }

    Outcome end(bool commit) override { return outcome(commit ? txn->Commit() : txn->Rollback()); }

    Outcome get_for_update(const char *key, char *value) override {
        PinnableSlice found;
        Status status = txn->GetForUpdate({}, db->DefaultColumnFamily(), {key, KEY_BYTES}, &found);
        if (status.ok()) std::memcpy(value, found.data(), VALUE_BYTES);
        return outcome(status);
    }

    Outcome put(const char *key, const char *value) override {
        return outcome(txn->Put(Slice(key, KEY_BYTES), Slice(value, VALUE_BYTES)));
    }

    Outcome rewrite(Visit visit, void *context) override {
        char value[VALUE_BYTES];
        Outcome written = Outcome::Done;
        // It never reads its own writes.
        txn->DisableIndexing();
        std::unique_ptr<Iterator> at(db->NewIterator({}));
        for (at->SeekToFirst(); written == Outcome::Done && at->Valid(); at->Next()) {
            visit_copy(at->value(), visit, context, value);
            written = put(at->key().data(), value);
        }
        txn->EnableIndexing();
        return written == Outcome::Done ? outcome(at->status()) : written;
    }

    Outcome get(const char *keys, size_t count, bool at_once, Visit visit, void *context) override {
        char value[VALUE_BYTES];
        if (at_once) {
            std::vector<Slice> slices;
            for (size_t index = 0; index < count; index++) slices.emplace_back(keys + index * KEY_BYTES, KEY_BYTES);
            std::vector<PinnableSlice> found(count);
            std::vector<Status> statuses(count);
            db->MultiGet({}, db->DefaultColumnFamily(), count, slices.data(), found.data(), statuses.data());
            for (size_t index = 0; index < count; index++) {
                if (!statuses[index].ok()) return outcome(statuses[index]);
                visit_copy(found[index], visit, context, value);
            }
            return Outcome::Done;
        }
        for (size_t index = 0; index < count; index++) {
            PinnableSlice found;
            Status status = db->Get({}, db->DefaultColumnFamily(), {keys + index * KEY_BYTES, KEY_BYTES}, &found);
            if (!status.ok()) return outcome(status);
            visit_copy(found, visit, context, value);
        }
        return Outcome::Done;
    }

    Outcome scan(const char *from, Visit visit, void *context) override {
        char value[VALUE_BYTES];
        std::unique_ptr<Iterator> at(db->NewIterator({}));
        for (at->Seek({from, KEY_BYTES}); at->Valid() && visit_copy(at->value(), visit, context, value);) at->Next();
        return outcome(at->status());
    }

    // Compacts too, so that none of that runs in another store's turn, and reads meet one level.
    Outcome sync() override { return outcome(db->CompactRange({}, nullptr, nullptr)); }
};

} // namespace

extern "C" Peer *rocks_open(const char *dir, Setup setup, bool optimistic) {
    auto peer = std::make_unique<Rocks>();
    peer->db = shared(dir, setup, optimistic);
    peer->optimistic = optimistic;
    peer->writing.sync = setup.durable;
    return peer->db ? peer.release() : nullptr;
}
