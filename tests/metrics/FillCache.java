// Stores parses in SPICE's own cache: FillCache FOLDER "caption=tuple;tuple" ...

import edu.anu.spice.LmdbTupleDB;
import java.util.*;

public class FillCache {
    public static void main(String[] args) {
        Map<String, ArrayList<ArrayList<String>>> parses = new HashMap<>();
        for (String parse : Arrays.copyOfRange(args, 1, args.length)) {
            ArrayList<ArrayList<String>> tuples = new ArrayList<>();
            for (String tuple : parse.split("=")[1].split(";")) {
                tuples.add(new ArrayList<>(Arrays.asList(tuple.split(" "))));
            }
            parses.put(parse.split("=")[0], tuples);
        }
        new LmdbTupleDB(args[0]).putTransaction(parses);
    }
}
