CREATE TABLE rows (text String, number Float64, time DateTime64(3), list Array(Int64)) ENGINE = MergeTree ORDER BY ();
