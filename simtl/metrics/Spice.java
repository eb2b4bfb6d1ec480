// Runs SPICE on Java 15 and later, straight from this source: Spice.java OUT.json IN.json [options]
// SPICE's own `-out` indents its results with a JavaScript engine that those versions lack.

import edu.anu.spice.SpiceArguments;
import edu.anu.spice.SpiceScorer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;

public class Spice {
    public static void main(String[] args) throws Exception {
        var newScorer = SpiceScorer.class.getDeclaredConstructor();
        var newArguments = SpiceArguments.class.getDeclaredConstructor(String[].class);
        newScorer.setAccessible(true);
        newArguments.setAccessible(true);

        SpiceScorer scorer = newScorer.newInstance();
        Object options = Arrays.copyOfRange(args, 1, args.length);
        scorer.scoreBatch(newArguments.newInstance(options));
        Files.writeString(Path.of(args[0]), scorer.stats.toJSONString());
    }
}
